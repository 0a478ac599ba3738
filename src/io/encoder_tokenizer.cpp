#include "io/encoder_tokenizer.h"

#include <algorithm>

namespace tachy::io {
namespace {

// Appends the added tokens of a text, the longest where several start, and hands `plain` what lies between them.
void split(std::string_view text, const auto& added, std::vector<int32_t>& tokens, const auto& plain) {
  size_t done = 0;
  for (size_t at = 0; at < text.size(); at = std::max(at + 1, done)) {
    auto longest = added.end();
    for (size_t size = 1; at + size <= text.size(); ++size) {
      const auto next = added.lower_bound(text.substr(at, size));
      if (next == added.end() || !next->first.starts_with(text.substr(at, size))) break;
      if (next->first.size() == size) longest = next;
    }
    if (longest == added.end()) continue;
    plain(text.substr(done, at - done));
    tokens.push_back(longest->second);
    done = at + longest->first.size();
  }
  plain(text.substr(done));
}

}  // namespace

void EncoderTokenizer::add(const AddedToken& added) {
  (added.normalized ? added_when_normalized_[normalized(added.text)] : added_[added.text]) = added.token;
  pieces_[added.token] = added.text;
}

int32_t EncoderTokenizer::add_special(AddedToken special) {
  const auto piece = std::ranges::find_if(pieces_, [&](const auto& each) { return each.second == special.text; });
  if (piece == pieces_.end()) {
    throw Error("the tokenizer in {} has no token {:.100}; save or download it again", folder_.string(), special.text);
  }
  special.token = piece->first;
  if (!added_.contains(special.text) && !added_when_normalized_.contains(normalized(special.text))) add(special);
  return special.token;
}

std::vector<int32_t> EncoderTokenizer::encode(std::string_view text) const {
  if (!is_utf8(text)) throw Error("the text is not UTF-8");
  std::vector<int32_t> tokens;
  split(text, added_, tokens, [&](std::string_view raw) {
    split(normalized(raw), added_when_normalized_, tokens, [&](std::string_view plain) {
      for (const std::string& word : words_of(plain, splitters_)) model_(word, tokens);
    });
  });
  return tokens;
}

}  // namespace tachy::io
