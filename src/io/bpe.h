// Byte-pair encoding of one word.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace tachy::io {

class Bpe {
 public:
  using Vocabulary = std::unordered_map<std::string, int32_t>;

  // With `byte_fallback`, a character that has no piece becomes pieces such as <0xE2>. With `whole_words`, a word that
  // is a piece skips the merges.
  Bpe(Vocabulary vocabulary, bool byte_fallback, bool whole_words)
      : vocabulary_(std::move(vocabulary)), byte_fallback_(byte_fallback), whole_words_(whole_words) {}

  // In the order in which they apply. Throws unless both, and their join, are pieces.
  void add_merge(const std::string& left, const std::string& right);
  // A character that cannot be spelt is left out, as the reference does.
  void encode(std::string_view word, std::vector<int32_t>& tokens) const;

 private:
  struct Merge {
    size_t rank;
    int32_t token;
  };

  [[nodiscard]] std::optional<int32_t> find(const std::string& piece) const;
  [[nodiscard]] std::vector<int32_t> spell(std::string_view word) const;

  Vocabulary vocabulary_;
  bool byte_fallback_;
  bool whole_words_;
  std::map<std::pair<int32_t, int32_t>, Merge> merges_;
  size_t ranks_ = 0;
};

}  // namespace tachy::io
