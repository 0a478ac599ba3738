// Reads the tables of a Unigram tokenizer, from either form in which they are saved.
#include <cstring>
#include "io/tokenizers/unigram.h"

#include "io/file.h"
#include "io/text/printable.h"
#include "io/tokenizers/text_steps.h"

namespace tachy::io {
namespace {

namespace fs = std::filesystem;

// A message of Protocol Buffers, field by field.
class Fields {
 public:
  Fields(std::string_view message, const fs::path& file) : rest_(message), file_(file) {}

  bool next() {
    if (rest_.empty()) return false;
    const uint64_t key = varint();
    number = key >> 3;
    integer = 0;
    bytes = {};
    switch (key & 7) {
      case 0: integer = varint(); break;
      case 1: bytes = take(8); break;
      case 2: bytes = take(varint()); break;
      case 5: bytes = take(4); break;
      default: fail();
    }
    return true;
  }

  [[noreturn]] void fail() const { throw Error("{} is not a SentencePiece model; download it again", file_.string()); }

  uint64_t number = 0;
  uint64_t integer = 0;
  std::string_view bytes;

 private:
  std::string_view take(uint64_t size) {
    if (size > rest_.size()) fail();
    return std::exchange(rest_, rest_.substr(size)).substr(0, size);
  }

  uint64_t varint() {
    uint64_t value = 0;
    for (int shift = 0; shift < 64; shift += 7) {
      const auto byte = static_cast<uint8_t>(take(1).front());
      value |= uint64_t{byte & 0x7FU} << shift;
      if (byte < 0x80) return value;
    }
    fail();
  }

  std::string_view rest_;
  const fs::path& file_;
};

// The numbers are those of sentencepiece_model.proto.
void add_piece(Fields field, UnigramTables& tables) {
  constexpr uint64_t kText = 1;
  constexpr uint64_t kScore = 2;
  constexpr uint64_t kType = 3;
  constexpr uint64_t kControl = 3;
  constexpr uint64_t kUserDefined = 4;
  std::string text;
  float score = 0;
  bool is_added = false;
  while (field.next()) {
    if (field.number == kText) text = field.bytes;
    if (field.number == kScore && field.bytes.size() == sizeof(score))
      std::memcpy(&score, field.bytes.data(), sizeof(score));
    if (field.number == kType) is_added = field.integer == kControl || field.integer == kUserDefined;
  }
  if (text.empty() || !is_utf8(text)) field.fail();
  if (is_added) tables.added.push_back({text, static_cast<int32_t>(tables.pieces.size())});
  tables.pieces.push_back({std::move(text), score});
}

}  // namespace

Json read_unigram_file(const fs::path& path, UnigramTables& tables) {
  const Json file = Json::read(path);
  const Json vocabulary = file["model"]["vocab"];
  if (!vocabulary.is_list()) throw vocabulary.unexpected("a Unigram model's list of pieces and scores");
  for (const Json& entry : vocabulary.items()) {
    const std::vector<Json> parts = entry.items();
    if (parts.size() != 2) throw entry.unexpected("a piece and its score");
    tables.pieces.push_back({parts[0].string(), parts[1].number()});
  }
  for (const Json& step : steps_of(file.find("normalizer"), "normalizers")) {
    if (step["type"].string() != "Precompiled") continue;
    const std::optional<std::string> map = from_base64(step["precompiled_charsmap"].string());
    if (!map) throw step["precompiled_charsmap"].unexpected("base 64");
    tables.character_map = *map;
  }
  return file;
}

void read_sentencepiece_file(const fs::path& path, UnigramTables& tables) {
  constexpr uint64_t kPiece = 1;
  constexpr uint64_t kNormalizer = 3;
  constexpr uint64_t kCharacterMap = 2;
  const MappedFile file = map_file(path);
  for (Fields field(file.bytes(), path); field.next();) {
    if (field.number == kPiece) add_piece({field.bytes, path}, tables);
    if (field.number != kNormalizer) continue;
    for (Fields inner(field.bytes, path); inner.next();) {
      if (inner.number == kCharacterMap) tables.character_map = inner.bytes;
    }
  }
}

}  // namespace tachy::io
