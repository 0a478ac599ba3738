#include "io/bpe_files.h"

#include <nlohmann/json.hpp>
#include <sstream>

#include "io/file.h"

namespace tachy::io {
namespace {

namespace fs = std::filesystem;
using nlohmann::ordered_json;

Error wrong(const fs::path& path, const ordered_json& entry) {
  return Error("{} is not a tokenizer with a BPE model's vocabulary and merges: it has {:.100} among them",
               path.string(), entry.dump(-1, ' ', false, ordered_json::error_handler_t::replace));
}

void add_piece(const fs::path& path, const std::string& piece, const ordered_json& token, Bpe::Vocabulary& vocabulary) {
  if (!token.is_number_unsigned() || token > INT32_MAX) throw wrong(path, token);
  vocabulary[piece] = token.get<int32_t>();
}

void add_merge(const fs::path& path, const ordered_json& merge, Bpe::Merges& merges) {
  // Older files join the two with a space.
  const std::string both = merge.is_string() ? merge.get<std::string>() : "";
  if (const size_t space = both.find(' '); space != std::string::npos) {
    merges.emplace_back(both.substr(0, space), both.substr(space + 1));
  } else if (merge.is_array() && merge.size() == 2 && merge[0].is_string() && merge[1].is_string()) {
    merges.emplace_back(merge[0], merge[1]);
  } else {
    throw wrong(path, merge);
  }
}

}  // namespace

Json read_bpe_file(const fs::path& path, Bpe::Vocabulary& vocabulary, Bpe::Merges& merges) {
  return Json::read(
      path, {{"model.vocab", [&](const auto& piece, const auto& token) { add_piece(path, piece, token, vocabulary); }},
             {"model.merges", [&](const auto& /*key*/, const auto& merge) { add_merge(path, merge, merges); }}});
}

void read_older_bpe_files(const fs::path& folder, Bpe::Vocabulary& vocabulary, Bpe::Merges& merges) {
  // Only a table at a place of two keys is read in linear time.
  const fs::path pieces = folder / "vocab.json";
  Json::parse(
      fmt::format(R"({{"model":{{"vocab":{}}}}})", map_file(pieces).bytes()), pieces.string(),
      {{"model.vocab", [&](const auto& piece, const auto& token) { add_piece(pieces, piece, token, vocabulary); }}});

  const fs::path pairs = folder / "merges.txt";
  std::istringstream lines{std::string(map_file(pairs).bytes())};
  for (std::string line; std::getline(lines, line);) {
    if (line.ends_with('\r')) line.pop_back();
    if (!line.empty() && !line.starts_with("#version")) add_merge(pairs, line, merges);
  }
}

}  // namespace tachy::io
