// Byte-pair encoding of one word.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_set>
#include <vector>

#include <filesystem>
#include "io/json.h"
#include "io/tokenizers/flat_map.h"

namespace tachy::io {

class Bpe {
 public:
  using Vocabulary = FlatMap<std::string, int32_t, std::string_view>;

  struct Merges {
    std::string text;                                // Each merge's two pieces, one after the other.
    std::vector<std::pair<size_t, size_t>> lengths;  // Of those.

    void add(std::string_view left, std::string_view right) {
      text.append(left).append(right);
      lengths.emplace_back(left.size(), right.size());
    }
  };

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
    uint32_t rank;
    int32_t token;
  };

  [[nodiscard]] int32_t require(std::string_view piece, std::string_view user) const;
  [[nodiscard]] std::vector<int32_t> spell(std::string_view word) const;

  Vocabulary vocabulary_;
  Options options_;
  std::vector<int32_t> byte_tokens_;  // Empty without the fallback.
  FlatMap<uint64_t, Merge> merges_;   // By both tokens.
};

// From a tokenizer.json. Returns the rest of it.
Json read_bpe_file(const std::filesystem::path& path, Bpe::Vocabulary& vocabulary, Bpe::Merges& merges);
// From a folder's vocab.json and merges.txt.
void read_older_bpe_files(const std::filesystem::path& folder, Bpe::Vocabulary& vocabulary, Bpe::Merges& merges);

}  // namespace tachy::io
