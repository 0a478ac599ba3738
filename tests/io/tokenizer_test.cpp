// Against the `tokenizers` library; tools/oracle/bpe.py remakes its answers.
#include "io/tokenizer.h"

#include <nlohmann/json.hpp>

#include "support/files.h"

namespace tachy::io {
namespace {

using test::FailsWith;
using enum Tokenizer::Specials;

std::filesystem::path fixture(const std::string& name) {
  return test::repository() / "tests/fixtures/tokenizers" / name;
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
  EXPECT_THAT([] { edited("/normalizer/type", "Lowercase"); }, FailsWith("NFC or Replace"));
  EXPECT_THAT([] { edited("/pre_tokenizer/pretokenizers/0/pattern/Regex", "("); }, FailsWith("is not valid"));
  EXPECT_THAT([] { edited("/added_tokens/0/lstrip", true); }, FailsWith("lstrip"));
}

}  // namespace
}  // namespace tachy::io
