// The likeliest pieces of one word, under a model in which each piece has a probability of its own.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <vector>
#include "io/tokenizers/tokenizer_config.h"

namespace tachy::io {

class Unigram {
 public:
  struct Piece {
    std::string text;
    double score = 0;  // The logarithm of its probability.
  };

  // A piece's token is its index. A run of characters that have no piece becomes one `unknown`.
  Unigram(const std::vector<Piece>& pieces, int32_t unknown);

  // The word must be UTF-8.
  void encode(std::string_view word, std::vector<int32_t>& tokens) const;

 private:
  struct Known {
    int32_t token;
    double score;
  };

  std::map<std::string, Known, std::less<>> pieces_;
  Known unknown_;
};

struct UnigramTables {
  std::vector<Unigram::Piece> pieces;
  std::string character_map;      // As `CharacterMap` takes it, or empty.
  std::vector<AddedToken> added;  // Those that a SentencePiece model marks. A tokenizer.json lists its own.
};

// From a tokenizer.json, which it returns.
Json read_unigram_file(const std::filesystem::path& path, UnigramTables& tables);
// From a SentencePiece model, whose library does not hand out the character map.
void read_sentencepiece_file(const std::filesystem::path& path, UnigramTables& tables);

}  // namespace tachy::io
