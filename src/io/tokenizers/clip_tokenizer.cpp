#include "io/tokenizers/bpe.h"
#include "io/tokenizers/encoder_tokenizer.h"

namespace tachy::io {
namespace {

constexpr auto kNormalizer = R"({"normalizer": {"type": "Sequence", "normalizers": [
    {"type": "NFC"}, {"type": "Replace", "pattern": {"Regex": "\\s+"}, "content": " "}, {"type": "Lowercase"}]}})";

constexpr auto kPreTokenizer = R"({"pre_tokenizer": {"type": "Sequence", "pretokenizers": [
    {"type": "Split", "behavior": "Removed", "invert": true, "pattern": {"Regex":
        "<\\|startoftext\\|>|<\\|endoftext\\|>|'s|'t|'re|'ve|'m|'ll|'d|\\p{L}+|\\p{N}|[^\\s\\p{L}\\p{N}]+"}},
    {"type": "ByteLevel", "add_prefix_space": false}]}})";

constexpr auto kClipDecoder = R"({"decoder": {"type": "Sequence", "decoders": [
    {"type": "Replace", "pattern": {"String": "</w>"}, "content": "Ġ"}, {"type": "ByteLevel"}]}})";

}  // namespace

EncoderTokenizer EncoderTokenizer::clip(const std::filesystem::path& folder) {
  Bpe::Vocabulary vocabulary;
  Bpe::Merges merges;
  std::optional<Json> file;
  if (exists(folder / "tokenizer.json")) {
    file = read_bpe_file(folder / "tokenizer.json", vocabulary, merges);
  } else {
    read_older_bpe_files(folder, vocabulary, merges);
  }

  EncoderTokenizer clip(folder);
  clip.normalizers_ = read_normalizer(Json::parse(kNormalizer, "CLIP's normalizer"));
  clip.splitters_ = read_pre_tokenizer(Json::parse(kPreTokenizer, "CLIP's pre-tokenizer"));
  clip.decode_ = read_decoder(Json::parse(kClipDecoder, "CLIP's decoder"));
  for (const auto& [piece, token] : vocabulary) clip.pieces_[token] = piece;

  const TokenizerConfig config(folder);
  for (const AddedToken& added : config.added_tokens(file)) clip.add(added);
  const auto special = [&](const char* role, const char* usual = "<|endoftext|>") {
    return clip.add_special(config.special(role, usual));
  };
  clip.frame_ = {special("bos_token", "<|startoftext|>"), special("eos_token"), special("pad_token")};
  clip.model_ = std::bind_front(
      &Bpe::encode, Bpe(std::move(vocabulary), merges, {.word_end = "</w>", .unknown = special("unk_token")}));
  return clip;
}

}  // namespace tachy::io
