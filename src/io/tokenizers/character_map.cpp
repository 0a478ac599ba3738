#include "io/tokenizers/character_map.h"

#include <utf8proc.h>

#include <cstring>

#include "core/error.h"
#include "io/json.h"

namespace tachy::io {
namespace {

// The fields of a unit of Darts' double array.
constexpr uint32_t kIsLeaf = 1U << 31;
uint32_t label_of(uint32_t unit) { return unit & (kIsLeaf | 0xFF); }
bool has_leaf(uint32_t unit) { return (unit & 0x100) != 0; }
uint32_t offset_of(uint32_t unit) { return unit >> 10 << ((unit & 0x200) != 0 ? 8 : 0); }

std::string_view first_letter(std::string_view text) {
  return text.substr(0, utf8proc_utf8class[static_cast<uint8_t>(text.front())]);
}

// A character with its marks.
std::string_view first_grapheme(std::string_view text) {
  int32_t state = 0;
  size_t size = 0;
  for (int32_t before = 0, letter = 0; size < text.size(); before = letter) {
    const auto bytes = utf8proc_iterate(reinterpret_cast<const uint8_t*>(&text[size]), -1, &letter);
    if (size > 0 && utf8proc_grapheme_break_stateful(before, letter, &state)) break;
    size += bytes;
  }
  return text.substr(0, size);
}

}  // namespace

CharacterMap::CharacterMap(std::string_view compiled, std::string file) : file_(std::move(file)) {
  uint32_t bytes = 0;
  if (compiled.size() < sizeof(bytes)) fail();
  std::memcpy(&bytes, compiled.data(), sizeof(bytes));
  compiled.remove_prefix(sizeof(bytes));
  if (bytes == 0 || bytes > compiled.size() || bytes % sizeof(uint32_t) != 0) fail();
  units_.resize(bytes / sizeof(uint32_t));
  std::memcpy(units_.data(), compiled.data(), bytes);
  replacements_ = compiled.substr(bytes);
}

void CharacterMap::fail() const { throw Error("{} has a damaged character map; save or download it again", file_); }

uint32_t CharacterMap::unit(size_t index) const {
  if (index >= units_.size()) fail();
  return units_[index];
}

std::optional<std::string_view> CharacterMap::find(std::string_view text) const {
  size_t node = offset_of(unit(0));
  for (const char each : text) {
    const auto byte = static_cast<uint8_t>(each);
    const uint32_t child = unit(node ^ byte);
    if (byte == 0 || label_of(child) != byte) break;
    node ^= byte ^ offset_of(child);
    if (!has_leaf(child)) continue;
    const size_t start = unit(node) & ~kIsLeaf;
    if (start > replacements_.size()) fail();
    return &replacements_[start];
  }
  return std::nullopt;
}

std::string CharacterMap::apply(std::string_view text) const {
  constexpr size_t kLongestWhole = 5;  // Longer graphemes go character by character.
  std::string result;
  while (!text.empty()) {
    std::string_view grapheme = first_grapheme(text);
    text.remove_prefix(grapheme.size());
    if (const auto whole = grapheme.size() <= kLongestWhole ? find(grapheme) : std::nullopt) {
      result += *whole;
      continue;
    }
    while (!grapheme.empty()) {
      const std::string_view letter = first_letter(grapheme);
      result += find(letter).value_or(letter);
      grapheme.remove_prefix(letter.size());
    }
  }
  if (!is_utf8(result)) fail();
  return result;
}

}  // namespace tachy::io
