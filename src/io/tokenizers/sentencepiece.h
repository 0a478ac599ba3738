#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace sentencepiece {
class SentencePieceProcessor;
}

namespace tachy::io {

// A `tokenizer.model` file.
class SentencePiece {
 public:
  explicit SentencePiece(const std::filesystem::path& path);

  // The start-of-text token, which `encode` leaves out.
  [[nodiscard]] int32_t start() const;
  [[nodiscard]] std::vector<int32_t> encode(std::string_view text) const;
  // The text of tokens from `encode`.
  [[nodiscard]] std::string decode(const std::vector<int32_t>& tokens) const;
  // The number of pieces.
  [[nodiscard]] int64_t size() const;

 private:
  std::shared_ptr<sentencepiece::SentencePieceProcessor> processor_;
};

}  // namespace tachy::io
