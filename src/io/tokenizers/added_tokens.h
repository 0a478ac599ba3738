// The tokens that a tokenizer finds in a text as they are spelt, before it splits the rest into words.
#pragma once

#include <bitset>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tachy::io {

class AddedTokens {
 public:
  struct Part {
    std::string_view text;
    std::optional<int32_t> token;
  };

  void add(const std::string& text, int32_t token);
  [[nodiscard]] std::optional<int32_t> find(std::string_view text) const;
  // The tokens of a text, the longest where several start, and the text around them, which may be empty.
  [[nodiscard]] std::vector<Part> split(std::string_view text) const;

 private:
  [[nodiscard]] Part longest_at(std::string_view text) const;

  // Sorted, so that those which start alike are neighbours.
  std::map<std::string, int32_t, std::less<>> tokens_;
  std::bitset<256> first_bytes_;  // Spares most of a text the search.
};

}  // namespace tachy::io
