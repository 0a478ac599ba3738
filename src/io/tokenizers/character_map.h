// SentencePiece's compiled normalisation, which a tokenizer.json calls Precompiled.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tachy::io {

class CharacterMap {
 public:
  // `compiled` holds a trie's size in bytes, the trie as a double array, and the replacements that its leaves point
  // to. Throws, naming the `file`, if it does not.
  CharacterMap(std::string_view compiled, std::string file);

  // As the `tokenizers` library applies it, which is not quite as SentencePiece does. The text must be UTF-8.
  [[nodiscard]] std::string apply(std::string_view text) const;

 private:
  // What the shortest start of the text that has a rule becomes.
  [[nodiscard]] std::optional<std::string_view> find(std::string_view text) const;
  [[nodiscard]] uint32_t unit(size_t index) const;
  [[noreturn]] void fail() const;

  std::string file_;
  std::vector<uint32_t> units_;
  std::string replacements_;  // Each ends in a zero.
};

}  // namespace tachy::io
