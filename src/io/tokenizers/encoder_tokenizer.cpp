#include "io/tokenizers/encoder_tokenizer.h"

#include <algorithm>

namespace tachy::io {

void EncoderTokenizer::add(const AddedToken& added) {
  if (added.normalized) {
    added_when_normalized_.add(normalized(added.text), added.token);
  } else {
    added_.add(added.text, added.token);
  }
  pieces_[added.token] = added.text;
}

int32_t EncoderTokenizer::add_special(AddedToken special) {
  const auto piece = std::ranges::find_if(pieces_, [&](const auto& each) { return each.second == special.text; });
  if (piece == pieces_.end()) {
    throw Error("the tokenizer in {} has no token {:.100}; save or download it again", folder_.string(), special.text);
  }
  special.token = piece->first;
  if (!added_.find(special.text) && !added_when_normalized_.find(normalized(special.text))) add(special);
  return special.token;
}

std::vector<int32_t> EncoderTokenizer::encode(std::string_view text) const {
  if (!is_utf8(text)) throw Error("the text is not UTF-8");
  std::vector<int32_t> tokens;
  const auto split = [&](std::string_view whole, const AddedTokens& added, const auto& encode_plain) {
    for (const auto& [part, token] : added.split(whole)) token ? tokens.push_back(*token) : encode_plain(part);
  };
  split(text, added_, [&](std::string_view raw) {
    split(normalized(raw), added_when_normalized_, [&](std::string_view plain) {
      for (const std::string& word : words_of(plain, splitters_)) model_(word, tokens);
    });
  });
  return tokens;
}

}  // namespace tachy::io
