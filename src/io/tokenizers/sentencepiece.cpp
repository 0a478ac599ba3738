#include "io/tokenizers/sentencepiece.h"

#include <sentencepiece_processor.h>

#include "core/error.h"
#include "io/file.h"

namespace tachy::io {

SentencePiece::SentencePiece(const std::filesystem::path& path)
    : processor_(std::make_shared<sentencepiece::SentencePieceProcessor>()) {
  if (!processor_->LoadFromSerializedProto(map_file(path).bytes()).ok() || processor_->bos_id() < 0) {
    throw Error(
        "{} is not a SentencePiece model with a start token; expected a tokenizer.model, or a tokenizer.json under "
        "that name",
        path.string());
  }
}

int32_t SentencePiece::start() const { return processor_->bos_id(); }

std::vector<int32_t> SentencePiece::encode(std::string_view text) const {
  std::vector<int32_t> ids;
  if (const auto status = processor_->Encode(text, &ids); !status.ok()) {
    throw Error("cannot tokenize the text: {}", status.ToString());
  }
  return ids;
}

std::string SentencePiece::decode(const std::vector<int32_t>& tokens) const { return processor_->DecodeIds(tokens); }

int64_t SentencePiece::size() const { return processor_->GetPieceSize(); }

}  // namespace tachy::io
