// Against the `tokenizers` library; bpe.py and encoder_tokenizers.py in tools/oracle remake its answers.
#include "io/tokenizers/tokenizer.h"

#include <nlohmann/json.hpp>

#include "io/file.h"
#include "io/tokenizers/added_tokens.h"
#include "io/tokenizers/character_map.h"
#include "io/tokenizers/encoder_tokenizer.h"
#include "support/files.h"

namespace tachy::io {
namespace {

using test::FailsWith;
using enum Tokenizer::Specials;

std::filesystem::path fixture(const std::string& name) {
  return test::repository() / "tests/fixtures/tokenizers" / name;
}

TEST(AddedTokens, AreTheLongestThatStartFirst) {
  AddedTokens added;
  for (int32_t token = 0; const char* text : {"ab", "abcd", "bc", ""}) added.add(text, token++);
  std::string marked;
  for (const auto& [text, token] : added.split("abcabcdxbc"))
    marked += token ? std::to_string(*token) : std::string(text);
  EXPECT_EQ(marked, "0c1x2");
  EXPECT_EQ(added.find("ab"), 0);
  EXPECT_EQ(added.find("abc"), std::nullopt);
}

using Tokenizers = testing::TestWithParam<std::string>;

TEST_P(Tokenizers, GiveTheReferencesIdsAndText) {
  const Tokenizer tokenizer(fixture(GetParam() + ".json"));
  std::ifstream lines(fixture(GetParam() + ".jsonl"));
  int count = 0;
  for (std::string line; std::getline(lines, line); ++count) {
    const auto expected = nlohmann::json::parse(line);
    const std::string text = expected["text"];
    EXPECT_EQ(nlohmann::json(tokenizer.encode(text, as_text)), expected["as_text"]) << line;
    EXPECT_EQ(nlohmann::json(tokenizer.encode(text, as_tokens)), expected["as_tokens"]) << line;
    std::string decoded;
    for (const int32_t token : expected["as_tokens"]) decoded += tokenizer.bytes_of(token);
    EXPECT_EQ(nlohmann::json(decoded), expected["decoded"]) << line;
  }
  EXPECT_GT(count, 0);
}

TEST_P(Tokenizers, TakeOneLongWordButOnlyUtf8) {
  const Tokenizer tokenizer(fixture(GetParam() + ".json"));
  std::string word;
  while (word.size() < 200'000) word += "the";
  std::string decoded;
  for (const int32_t token : tokenizer.encode(word, as_text)) decoded += tokenizer.bytes_of(token);
  EXPECT_TRUE(decoded == word);
  EXPECT_THAT([&] { return tokenizer.encode("caf\xE9", as_text); }, FailsWith("not UTF-8"));
}

INSTANTIATE_TEST_SUITE_P(, Tokenizers, testing::Values("gemma", "qwen", "smollm"),
                         [](const auto& info) { return info.param; });

Tokenizer edited(const std::string& place, const nlohmann::json& value) {
  auto file = nlohmann::json::parse(std::ifstream(fixture("qwen.json")));
  file[nlohmann::json::json_pointer(place)] = value;
  return Tokenizer(test::TemporaryFolder().write("tokenizer.json", file.dump()));
}

TEST(Tokenizer, ReadsMergesThatAreJoinedByASpace) {
  auto merges = nlohmann::json::parse(std::ifstream(fixture("qwen.json")))["model"]["merges"];
  for (auto& merge : merges) merge = merge[0].get<std::string>() + " " + merge[1].get<std::string>();
  EXPECT_EQ(edited("/model/merges", merges).encode(" the policy", as_text),
            Tokenizer(fixture("qwen.json")).encode(" the policy", as_text));
}

TEST(Tokenizer, NeverMergesTextIntoAControlToken) {
  const std::vector<int32_t> merged = Tokenizer(fixture("qwen.json")).encode("ing", as_text);
  ASSERT_EQ(merged.size(), 1);
  auto file = nlohmann::json::parse(std::ifstream(fixture("qwen.json")));
  file["added_tokens"].push_back({{"id", merged[0]}, {"content", "ing"}, {"special", true}});
  file["model"]["ignore_merges"] = true;
  const Tokenizer tokenizer(test::TemporaryFolder().write("tokenizer.json", file.dump()));
  EXPECT_EQ(tokenizer.encode("ing", as_tokens), merged);
  EXPECT_GT(tokenizer.encode("ing", as_text).size(), 1);
}

TEST(Tokenizer, RefusesWhatWouldChangeTheTokens) {
  EXPECT_THAT([] { edited("/model/type", "Unigram"); }, FailsWith("expected BPE"));
  EXPECT_THAT([] { edited("/model/end_of_word_suffix", "</w>"); }, FailsWith("model.end_of_word_suffix"));
  EXPECT_THAT([] { edited("/model/byte_fallback", true); }, FailsWith("<0x00>"));
  EXPECT_THAT([] { edited("/model/merges/0", "no such"); }, FailsWith("the vocabulary lacks"));
  EXPECT_THAT([] { edited("/model/merges/0", 3); }, FailsWith("is not a tokenizer"));
  EXPECT_THAT([] { edited("/normalizer/type", "NFKD"); }, FailsWith("NFC, Lowercase or Replace"));
  EXPECT_THAT([] { edited("/pre_tokenizer/pretokenizers/0/pattern/Regex", "("); }, FailsWith("is not valid"));
  EXPECT_THAT([] { edited("/added_tokens/0/rstrip", true); }, FailsWith("rstrip"));
  EXPECT_THAT([] { edited("/added_tokens/6/lstrip", true); }, FailsWith("lstrip"));
  EXPECT_THAT([] { return edited("/added_tokens/0/lstrip", true).encode("a <pad>", as_tokens); }, FailsWith("lstrip"));
}

EncoderTokenizer read_encoders(const std::string& name, const std::filesystem::path& folder) {
  return name.starts_with("clip") ? EncoderTokenizer::clip(folder) : EncoderTokenizer::t5(folder);
}

using EncoderTokenizers = testing::TestWithParam<std::string>;

TEST_P(EncoderTokenizers, GiveTheReferencesIds) {
  const EncoderTokenizer tokenizer = read_encoders(GetParam(), fixture(GetParam()));
  std::ifstream lines(fixture(GetParam().substr(0, GetParam().find('_')) + ".jsonl"));
  int count = 0;
  for (std::string line; std::getline(lines, line); ++count) {
    const auto expected = nlohmann::json::parse(line);
    std::vector<int32_t> tokens = tokenizer.encode(expected["text"].get<std::string>());
    if (const auto start = tokenizer.frame().start) tokens.insert(tokens.begin(), *start);
    tokens.push_back(tokenizer.frame().end);
    EXPECT_EQ(nlohmann::json(tokens), expected["tokens"]) << line;
  }
  EXPECT_GT(count, 0);
}

TEST_P(EncoderTokenizers, TakeOneLongWordButOnlyUtf8) {
  const EncoderTokenizer tokenizer = read_encoders(GetParam(), fixture(GetParam()));
  std::string word;
  while (word.size() < 200'000) word += "the";
  std::string decoded;
  for (const int32_t token : tokenizer.encode(word)) decoded += tokenizer.bytes_of(token);
  EXPECT_TRUE(decoded == word + " " || decoded == " " + word);
  EXPECT_THAT([&] { return tokenizer.encode("caf\xE9"); }, FailsWith("not UTF-8"));
}

TEST_P(EncoderTokenizers, ReadOrRefuseDamagedFiles) {
  int refused = 0;
  for (const auto& file : std::filesystem::directory_iterator(fixture(GetParam()))) {
    test::TemporaryFolder folder;
    std::filesystem::copy(fixture(GetParam()), folder.path());
    const std::string bytes(map_file(file).bytes());
    for (size_t at = 0; at < bytes.size(); at += 1 + bytes.size() / 23) {
      for (const std::string& damaged : {bytes.substr(0, at), bytes.substr(0, at) + "\xFF" + bytes.substr(at + 1)}) {
        folder.write(file.path().filename(), damaged);
        try {
          std::ignore = read_encoders(GetParam(), folder.path()).encode("The \uFB01ne\tcafe\u0301</s>");
        } catch (const Error&) {
          ++refused;
        }
      }
    }
  }
  EXPECT_GT(refused, 50);
}

INSTANTIATE_TEST_SUITE_P(, EncoderTokenizers, testing::Values("clip", "clip_older", "t5", "t5_older"),
                         [](const auto& info) { return info.param; });

TEST(EncoderTokenizer, NamesWhatIsMissingOrUnsupported) {
  test::TemporaryFolder folder;
  EXPECT_THAT([&] { EncoderTokenizer::clip(folder.path()); }, FailsWith("vocab.json"));
  EXPECT_THAT([&] { EncoderTokenizer::t5(folder.path()); }, FailsWith("tokenizer.json"));
  EXPECT_THAT([] { EncoderTokenizer::t5(fixture("clip")); }, FailsWith("a Unigram model"));
  EXPECT_THAT([] { EncoderTokenizer::clip(fixture("t5")); }, FailsWith("a BPE model"));
  std::filesystem::copy(fixture("t5_older/spiece.model"), folder.path());
  folder.write("tokenizer_config.json", R"({"eos_token": "<end>"})");
  EXPECT_THAT([&] { EncoderTokenizer::t5(folder.path()); }, FailsWith("has no token <end>"));
  folder.write("tokenizer_config.json", R"({"eos_token": {"content": "</s>", "single_word": true}})");
  EXPECT_THAT([&] { EncoderTokenizer::t5(folder.path()); }, FailsWith("single_word"));
}

TEST(EncoderTokenizer, RefusesACharacterMapThatIsNotBase64) {
  test::TemporaryFolder folder;
  std::string file(map_file(fixture("t5/tokenizer.json")).bytes());
  const std::string_view key = R"("precompiled_charsmap")";
  file.at(file.find('"', file.find(key) + key.size()) + 5) = '!';
  folder.write("tokenizer.json", file);
  EXPECT_THAT([&] { EncoderTokenizer::t5(folder.path()); }, FailsWith("base 64"));
}

TEST(CharacterMap, NeverReadsPastItsTrie) {
  using namespace std::string_view_literals;
  EXPECT_THAT([] { CharacterMap("\x08\0\0\0four"sv, "map"); }, FailsWith("map has a damaged character map"));
  EXPECT_THAT([] { return CharacterMap("\x04\0\0\0four"sv, "map").apply("a"); }, FailsWith("damaged"));
}

}  // namespace
}  // namespace tachy::io
