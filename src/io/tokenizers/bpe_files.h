// The two tables of byte-pair encoding, from either form in which they are saved.
#pragma once

#include <filesystem>

#include "io/json.h"
#include "io/tokenizers/bpe.h"

namespace tachy::io {

// From a tokenizer.json. Returns the rest of it.
Json read_bpe_file(const std::filesystem::path& path, Bpe::Vocabulary& vocabulary, Bpe::Merges& merges);
// From a folder's vocab.json and merges.txt.
void read_older_bpe_files(const std::filesystem::path& folder, Bpe::Vocabulary& vocabulary, Bpe::Merges& merges);

}  // namespace tachy::io
