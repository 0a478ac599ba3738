// Byte-pair encoding of one word.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <vector>

namespace tachy::io {

class Bpe {
 public:
  using Vocabulary = std::unordered_map<std::string, int32_t>;
  using Merges = std::vector<std::pair<std::string, std::string>>;

  struct Options {
    bool byte_fallback = false;            // A character that has no piece becomes pieces such as <0xE2>.
    bool whole_words = false;              // A word that is a piece skips the merges.
    std::unordered_set<int32_t> reserved;  // No merge or word gives these.
    std::string word_end;                  // What the piece of a word's last character ends in.
    std::optional<int32_t> unknown;        // For a character that cannot be spelt.
  };

  // The merges are in the order in which they apply. Throws if they, or the fallback, need a piece that is missing.
  Bpe(Vocabulary vocabulary, const Merges& merges, Options options);

  // Without an unknown token, a character that cannot be spelt is left out, as the reference does.
  void encode(std::string_view word, std::vector<int32_t>& tokens) const;

 private:
  struct Merge {
    size_t rank;
    int32_t token;
  };

  [[nodiscard]] std::optional<int32_t> find(const std::string& piece) const;
  [[nodiscard]] int32_t require(const std::string& piece, std::string_view user) const;
  [[nodiscard]] std::vector<int32_t> spell(std::string_view word) const;

  Vocabulary vocabulary_;
  Options options_;
  std::vector<int32_t> byte_tokens_;            // Empty without the fallback.
  std::unordered_map<uint64_t, Merge> merges_;  // By both tokens.
};

}  // namespace tachy::io
