// A policy's tokenizer, from either file in which trainers keep it.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tachy {

namespace io {
class SentencePiece;
class Tokenizer;
}  // namespace io

class PolicyTokenizer {
 public:
  // A `.json` file is transformers', and any other SentencePiece's. Each gives the ids that its own library does.
  explicit PolicyTokenizer(const std::filesystem::path& file);

  // The text's tokens, between any that the tokenizer puts at the start and the end of a text.
  [[nodiscard]] std::vector<int32_t> encode(std::string_view text) const;
  // Only the text's, added to `tokens`.
  void append(std::string_view text, std::vector<int32_t>& tokens) const;
  // The text of tokens from `encode`.
  [[nodiscard]] std::string decode(const std::vector<int32_t>& tokens) const;
  // The number of pieces. Tokens that were added past them, such as PaliGemma's <image>, do not count.
  [[nodiscard]] int64_t size() const;
  // Null if it is SentencePiece's.
  [[nodiscard]] const io::Tokenizer* transformers() const { return transformers_.get(); }

  // A text to which the two give different ids, if one is found among the vocabulary's words and some sample prompts.
  [[nodiscard]] std::optional<std::string> disagreement(const PolicyTokenizer& other) const;

 private:
  // Exactly one is set.
  std::shared_ptr<const io::SentencePiece> sentencepiece_;
  std::shared_ptr<const io::Tokenizer> transformers_;
};

// The file that transformers would load from a folder, if there is one.
std::optional<std::filesystem::path> find_tokenizer_in(const std::filesystem::path& folder);

}  // namespace tachy
