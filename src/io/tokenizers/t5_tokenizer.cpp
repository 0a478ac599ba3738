#include "io/text/pattern.h"
#include "io/tokenizers/character_map.h"
#include "io/tokenizers/encoder_tokenizer.h"
#include "io/tokenizers/unigram.h"

namespace tachy::io {
namespace {

constexpr int32_t kUnknown = 2;

constexpr auto kT5Decoder = R"({"decoder": {"type": "Replace", "pattern": {"String": "▁"}, "content": " "}})";

// A word starts after a space, or at the ▁ that stands for one, and always with that.
TextStep splitting_words() {
  return [pattern = Pattern::regex(R"(▁[^\s▁]*|[^\s▁]+)")](const std::string& text, std::vector<std::string>& words) {
    for (const std::string_view word : pattern.matches(text)) {
      words.push_back((word.starts_with("▁") ? "" : "▁") + std::string(word));
    }
  };
}

// A spiece.model lacks the tokens that stand for the gaps of a text.
void add_sentinels(int64_t count, UnigramTables& tables) {
  for (int64_t i = count - 1; i >= 0; --i) {
    tables.added.push_back({fmt::format("<extra_id_{}>", i), static_cast<int32_t>(tables.pieces.size())});
    tables.pieces.push_back({tables.added.back().text});
  }
}

}  // namespace

EncoderTokenizer EncoderTokenizer::t5(const std::filesystem::path& folder) {
  const TokenizerConfig config(folder);
  const bool is_older = !exists(folder / "tokenizer.json") && exists(folder / "spiece.model");
  const std::filesystem::path path = folder / (is_older ? "spiece.model" : "tokenizer.json");
  UnigramTables tables;
  std::optional<Json> file;
  if (is_older) {
    read_sentencepiece_file(path, tables);
    const std::optional<Json> sentinels = config.json().find("extra_ids");
    add_sentinels(sentinels ? sentinels->integer(0, 1 << 16) : 100, tables);
  } else {
    file = read_unigram_file(path, tables);
  }
  if (std::ssize(tables.pieces) <= kUnknown) throw Error("{} has too few pieces to be T5's tokenizer", path.string());

  EncoderTokenizer t5(folder);
  if (!tables.character_map.empty()) {
    t5.normalizers_.emplace_back([map = CharacterMap(tables.character_map, path.string())](
                                     const std::string& text, auto& words) { words.push_back(map.apply(text)); });
  }
  t5.splitters_ = {splitting_words()};
  t5.model_ = std::bind_front(&Unigram::encode, Unigram(tables.pieces, kUnknown));
  t5.decode_ = read_decoder(Json::parse(kT5Decoder, "T5's decoder"));
  for (int32_t token = 0; const Unigram::Piece& piece : tables.pieces) t5.pieces_[token++] = piece.text;

  for (const AddedToken& added : tables.added) t5.add(added);
  for (const AddedToken& added : config.added_tokens(file)) t5.add(added);
  t5.add_special(config.special("unk_token", "<unk>"));
  t5.frame_ = {.end = t5.add_special(config.special("eos_token", "</s>")),
               .padding = t5.add_special(config.special("pad_token", "<pad>"))};
  return t5;
}

}  // namespace tachy::io
