// What a grammar allows. tests/python/test_structured_output.py checks what models write with the jsonschema library.
#include <fmt/ranges.h>

#include <numeric>
#include <random>
#include <set>

#include "io/text/pattern.h"
#include "support/files.h"
#include "tasks/chat/grammar/constraint.h"
#include "tasks/chat/grammar/values.h"

namespace tachy::grammar {
namespace {

using test::FailsWith;
using Texts = std::vector<std::string>;

class Values {
 public:
  explicit Values(const std::string& schema, Notation::Kind kind = Notation::Kind::json) {
    Notation notation(terms, kind);
    start = values_of(io::Json::parse(schema, "the schema"), kAnyType, notation);
  }

  // A backtick stands for Gemma's quotation mark.
  bool has(std::string_view text) {
    Term term = start;
    for (const uint8_t byte : text) term = terms.after(term, byte == '`' ? kQuote : byte);
    return terms.matches_empty(term);
  }

  Terms terms;
  Term start = kNothing;
};

void expect_values(const std::string& schema, const Texts& allowed, const Texts& others,
                   Notation::Kind kind = Notation::Kind::json) {
  Values values(schema, kind);
  for (const std::string& text : allowed) EXPECT_TRUE(values.has(text)) << schema << ' ' << text;
  for (const std::string& text : others) EXPECT_FALSE(values.has(text)) << schema << ' ' << text;
}

TEST(Grammar, AllowsJsonAsModelsWriteIt) {
  const auto nested = [](int depth) { return std::string(depth, '[') + std::string(depth, ']'); };
  expect_values("{}",
                {"null", "-0.5e-10", R"("a\"\\\/\n\u00e9\ud83e\udd80é🦀")", "{\n  \"a\": [\n    true,\n    {}\n  ]\n}",
                 R"({"a":1,"":[1, 2]})", nested(kDeepestValue)},
                {"", "01", "1.", "+1", "1e999", "[1,]", "{,}", "\"\n\"", R"("\x")", R"("\ud83e")", "\"\xC0\x80\"",
                 "\"\xED\xA0\x80\"", "\"\xF4\x90\x80\x80\"", "[  1]", nested(kDeepestValue + 1)});
}

TEST(Grammar, FollowsObjectsAndLists) {
  expect_values(R"({"properties": {"b": {}, "a": {"const": null}, "c": false, "d": {}}, "required": ["a"]})",
                {R"({"a": null})", R"({"b": 1, "a": null, "d": 2})"},
                {"{}", R"({"a": 1})", R"({"a": null, "c": 1})", R"({"a": null, "e": 1})", R"({"a": null, "b": 1})"});
  expect_values(R"({"properties": {"a": {"type": "null"}}, "additionalProperties": {"type": "integer"}})",
                {"{}", R"({"ab": 1})", R"({"a": null, "b": 1, "c": 2})"}, {R"({"a": 1})", R"({"\u0061": 1})"});
  expect_values(R"({"propertyNames": {"enum": ["x", "y"]}})", {R"({"y": 1, "x": 2})"}, {R"({"z": 1})"});
  for (const char* tuple : {R"("prefixItems": [{"type": "null"}, {"type": "boolean"}], "items")",
                            R"("items": [{"type": "null"}, {"type": "boolean"}], "additionalItems")"}) {
    expect_values(fmt::format(R"({{{}: {{"const": 1}}, "minItems": 1, "maxItems": 3}})", tuple),
                  {"[null]", "[null, true]", "[null,false,1]"}, {"[]", "[true]", "[null,true,2]", "[null,true,1,1]"});
  }
}

TEST(Grammar, FollowsReferencesAndUnions) {
  expect_values(R"({"$ref": "#/$defs/a~1b", "maxItems": 1, "$defs": {"a/b": {"type": "array", "items":
                   {"anyOf": [{"$ref": "#/$defs/a~1b"}, {"type": "string", "nullable": true}]}}}})",
                {"[]", R"([[null, ["a"]]])"}, {"[[], []]", "[[1]]"});
  expect_values(
      R"({"allOf": [{"type": ["integer", "string"], "maxLength": 2}, {"enum": [1, 1.5, "é\n", "abc", null]}]})",
      {"1", R"("é\n")"}, {"1.5", R"("abc")", "null", "2"});
  expect_values(R"({"discriminator": {"propertyName": "k"}, "oneOf": [
                   {"type": "object", "properties": {"k": {"const": "a"}}},
                   {"type": "object", "properties": {"k": {"enum": ["b"]}, "n": {}}}]})",
                {R"({"k": "a"})", R"({"k": "b", "n": 1})"}, {"{}", R"({"k": "a", "n": 1})"});
}

TEST(Grammar, SpellsGemmasNotation) {
  expect_values(R"({"properties": {"to": {"type": "string"}, "By": {"items": {}}, "a:b": {"const": {"é x": "\""}}}})",
                {"{`a:b`:{é x:`\"`},By:[1,{k:null,` `:true}],to:`\"\n\\`}"},
                {"{to:``,By:[]}", "{to: ``}", "{to:\"\"}", "{to:`<|\"|>`}", "{a:b:{é x:`\"`}}"}, Notation::Kind::gemma);
}

TEST(Grammar, ComparesNumbersAsTheyAreRead) {
  std::mt19937 random(1);
  const auto number = [&] {
    const Texts parts{"0", "0", "1", "5", "9", "10", "15", "99", "100", "105"};
    const std::string whole = (random() % 2 == 0 ? "-" : "") + parts[random() % parts.size()];
    return random() % 2 == 0 ? whole : whole + "." + parts[random() % 5] + parts[random() % parts.size()];
  };
  for (int round = 0; round < 100; ++round) {
    Texts bounds{number(), number()};
    std::ranges::sort(bounds, {}, [](const std::string& text) { return std::stod(text); });
    const double least = std::stod(bounds[0]);
    const double most = std::stod(bounds[1]);
    const bool is_open = round % 2 == 0 && least < most;
    Values values(fmt::format(R"({{"{}inimum": {}, "{}aximum": {}}})", is_open ? "exclusiveM" : "m", bounds[0],
                              is_open ? "exclusiveM" : "m", bounds[1]));
    for (int i = 0; i < 100; ++i) {
      const std::string text = i < 2 ? bounds[i] : number();
      const double x = std::stod(text);
      if (x == 0 && text[0] == '-') continue;
      EXPECT_EQ(values.has(text), is_open ? least < x && x < most : least <= x && x <= most)
          << fmt::format("{} in {}", text, bounds);
    }
  }
  expect_values(R"({"exclusiveMinimum": 0, "exclusiveMaximum": 1})", {"0.999"}, {"0.99999999999999999999", "1e-1"});
  expect_values(R"({"exclusiveMinimum": 0})", {"1e-5"}, {"0e5", "-1e-5"});
  expect_values(R"({"maximum": 9223372036854775807})", {"9223372036854775807"}, {"9223372036854775808"});
  expect_values(R"({"multipleOf": 7, "minimum": -20, "maximum": 100})", {"-14", "0", "98"}, {"-21", "8", "105"});
}

TEST(Grammar, MatchesPatternsAsPcre2Does) {
  std::mt19937 random(2);
  const auto pick = [&](const Texts& texts) { return texts[random() % texts.size()]; };
  const std::function<std::string(int)> regex = [&](int depth) {
    std::string text;
    for (size_t parts = 1 + random() % 3; parts > 0; --parts) {
      text += depth > 0 && random() % 3 == 0 ? "(?:" + regex(depth - 1) + "|" + regex(depth - 1) + ")"
                                             : pick({"a", "b", "é", ".", "[ab]", "[^a]", "\\d", "[\"-1]", "\\."});
      text += pick({"", "", "", "?", "*", "+?", "{2}", "{1,2}", "{2,}"});
    }
    return text;
  };
  int matches = 0;
  for (int round = 0; round < 100; ++round) {
    // With its last letter, a match is never empty, which `Pattern` would pass over.
    const std::string pattern = pick({"", "^", "(?!^a)", "(?=" + regex(0) + ")", "^(?!" + regex(0) + "$)"}) + regex(1) +
                                "[^b]" + pick({"", "$", "|^b"});
    Values values(fmt::format(R"({{"pattern": {}, "maxLength": 6}})", io::json_string(pattern)));
    const io::Pattern reference = io::Pattern::regex(pattern);
    for (int i = 0; i < 50; ++i) {
      std::string text;
      const size_t length = random() % 8;
      for (size_t j = 0; j < length; ++j) text += pick({"a", "b", "é", "1", "\"", "."});
      const bool is_match = length <= 6 && !reference.matches(text).empty();
      matches += is_match ? 1 : 0;
      EXPECT_EQ(values.has(io::json_string(text)), is_match) << pattern << ' ' << text;
    }
  }
  EXPECT_GT(matches, 500);
}

TEST(Grammar, AllowsUsualValuesOfEachFormat) {
  for (const auto& [format, good, bad] : std::vector<std::array<std::string, 3>>{
           {"date", "2000-02-29", "1900-02-29"},
           {"date-time", "2026-12-31T23:59:59.5+01:00", "2026-04-31T00:00:00Z"},
           {"time", "09:30:00Z", "24:00:00Z"},
           {"duration", "P1Y2M3DT4H5M6S", "PT"},
           {"email", "a.b+c@mail.example.org", "a..b@example.org"},
           {"hostname", "a-1.example.org", "-a.org"},
           {"ipv4", "192.0.2.255", "192.0.2.256"},
           {"ipv6", "2001:db8::1", "1:2:3:4::5:6:7:8"},
           {"uri", "https://example.org:8080/a/b%20c?x=1&y=/#top", "example.org"},
           {"uuid4", "123e4567-e89b-42d3-a456-426614174000", "123e4567-e89b-12d3-a456-426614174000"}}) {
    expect_values(fmt::format(R"({{"format": "{}", "minLength": 1, "maxLength": 2083}})", format),
                  {io::json_string(good)}, {io::json_string(bad)});
  }
}

TEST(Grammar, RefusesByNameWhatItCannotEnforce) {
  for (const auto& [schema, words] : std::vector<std::pair<std::string, std::string>>{
           {R"({"items": {"uniqueItems": true}})", "items.uniqueItems is true"},
           {R"({"$ref": "#/$defs/a", "$defs": {"a": {"not": {}}}})", "$defs.a.not is"},
           {R"({"$ref": "other.json"})", "$ref is"},
           {R"({"$ref": "#/$defs/absent"})", "$ref is"},
           {R"({"oneOf": [{"type": "integer"}, {"type": "number"}]})", "oneOf is"},
           {R"({"anyOf": [{"$ref": "#"}, {"type": "null"}]})", "a $ref that leads back"},
           {R"({"multipleOf": 0.5})", "multipleOf is"},
           {R"({"format": "regex"})", "format is"},
           {R"({"type": "text"})", "type is"},
           {R"({"properties": {"a": "string"}})", "properties.a is"},
           {R"({"pattern": "(a)\\1"})", "without \\1"},
           {R"({"pattern": "(?<=a)b"})", "without lookbehind"},
           {R"({"pattern": "[a"})", "pattern is"},
           {R"({"type": "integer", "minimum": 0.25, "maximum": 0.75})", "some value satisfies"},
           {R"({"type": "object", "properties": {"a": {"$ref": "#"}}, "required": ["a"]})", "some value satisfies"},
           {R"({"pattern": "^a+$", "minLength": 1000000000})", "too complex"}}) {
    EXPECT_THAT([&] { Values{schema}; }, FailsWith(words)) << schema;
  }
}

// A vocabulary that is large enough for both of the mask's methods.
TEST(Grammar, MasksToTheLikeliestAllowedTokens) {
  const Texts letters{"a", "b", "c", "d", "e", "f", "g",  "h", "1", "2",
                      "3", "4", "5", "6", "7", "8", "\"", ",", "[", "]"};
  Texts pieces = letters;
  for (size_t i = 0; pieces.size() < 8000; ++i) {
    for (const std::string& letter : letters) pieces.push_back(pieces[i] + letter);
  }
  Texts entries;
  for (const std::string& piece : pieces)
    entries.push_back(fmt::format("{}: {}", io::json_string(piece), entries.size()));
  test::TemporaryFolder folder;
  folder.write("tokenizer.json", fmt::format(R"({{"added_tokens": [], "decoder": {{"type": "ByteLevel"}},
      "model": {{"type": "BPE", "merges": [], "vocab": {{{}}}}}}})",
                                             fmt::join(entries, ",")));
  const io::Tokenizer tokenizer(folder.path() / "tokenizer.json");
  const Vocabulary vocabulary(tokenizer, std::ssize(pieces) + 5, {}, {});
  Constraint constraint(*reply_grammar({.schema = R"({"type": "array", "minItems": 99})"}, {}, false), vocabulary);

  std::mt19937 random(3);
  std::set<bool> left_all;
  for (int step = 0; step < 100; ++step) {
    std::vector<float> logits(pieces.size() + 5);
    std::iota(logits.begin(), logits.end(), 0.0F);
    std::ranges::shuffle(logits, random);
    std::vector<float> allowed;
    for (int32_t token = 0; token < std::ssize(logits); ++token) {
      if (constraint.allows(token)) allowed.push_back(logits[token]);
    }
    constraint.mask(logits, 20);
    constraint.take(std::ranges::max_element(logits) - logits.begin());
    std::erase(logits, -INFINITY);
    left_all.insert(logits.size() == allowed.size());
    std::ranges::sort(allowed, std::greater());
    if (logits.size() == 20) allowed.resize(20);
    std::ranges::sort(logits, std::greater());
    ASSERT_EQ(logits, allowed);
  }
  EXPECT_EQ(left_all.size(), 2);
}

}  // namespace
}  // namespace tachy::grammar
