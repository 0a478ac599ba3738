#include "io/tokenizers/added_tokens.h"

#include <algorithm>

namespace tachy::io {

void AddedTokens::add(const std::string& text, int32_t token) {
  tokens_[text] = token;
  if (!text.empty()) first_bytes_.set(static_cast<uint8_t>(text.front()));
}

std::optional<int32_t> AddedTokens::find(std::string_view text) const {
  const auto found = tokens_.find(text);
  return found == tokens_.end() ? std::nullopt : std::optional(found->second);
}

AddedTokens::Part AddedTokens::longest_at(std::string_view text) const {
  Part longest;
  for (size_t size = 1; size <= text.size(); ++size) {
    const std::string_view start = text.substr(0, size);
    const auto next = tokens_.lower_bound(start);
    if (next == tokens_.end() || !next->first.starts_with(start)) break;
    if (next->first.size() == size) longest = {start, next->second};
  }
  return longest;
}

std::vector<AddedTokens::Part> AddedTokens::split(std::string_view text) const {
  std::vector<Part> parts;
  size_t done = 0;
  for (size_t at = 0; at < text.size(); at = std::max(at + 1, done)) {
    if (!first_bytes_[static_cast<uint8_t>(text[at])]) continue;
    const Part added = longest_at(text.substr(at));
    if (!added.token) continue;
    parts.insert(parts.end(), {{text.substr(done, at - done)}, added});
    done = at + added.text.size();
  }
  parts.push_back({text.substr(done)});
  return parts;
}

}  // namespace tachy::io
