// The tables of a Unigram tokenizer, from either form in which they are saved.
#pragma once

#include <filesystem>

#include "io/tokenizers/tokenizer_config.h"
#include "io/tokenizers/unigram.h"

namespace tachy::io {

struct UnigramTables {
  std::vector<Unigram::Piece> pieces;
  std::string character_map;      // As `CharacterMap` takes it, or empty.
  std::vector<AddedToken> added;  // Those that a SentencePiece model marks. A tokenizer.json lists its own.
};

// From a tokenizer.json. Returns the rest of it.
Json read_unigram_file(const std::filesystem::path& path, UnigramTables& tables);
// From a SentencePiece model, whose library does not hand out the character map.
void read_sentencepiece_file(const std::filesystem::path& path, UnigramTables& tables);

}  // namespace tachy::io
