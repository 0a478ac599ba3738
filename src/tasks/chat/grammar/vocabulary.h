// A model's tokens as symbols, in a trie.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "io/tokenizers/tokenizer.h"
#include "tasks/chat/formats/format.h"
#include "tasks/chat/grammar/terms.h"

namespace tachy::grammar {

class Vocabulary {
 public:
  // Of the tokens below `size`. `ends` are those that end a reply.
  Vocabulary(const io::Tokenizer& tokenizer, int64_t size, const ChatFormat& format, std::span<const int32_t> ends);

  // What may follow the token. A token without symbols is never allowed.
  Term after(Terms& terms, Term term, int32_t token) const;
  // The tokens that the term allows next, unless there are more than `most`.
  std::optional<std::vector<int32_t>> allowed(Terms& terms, Term term, size_t most) const;

 private:
  // They stand in depth-first order.
  struct Node {
    Symbol symbol = 0;
    uint32_t depth = 0;
    uint32_t end = 0;    // Of its descendants.
    uint32_t token = 0;  // In `sorted_`. The tokens that end here reach from this to the next node's.
  };

  [[nodiscard]] std::u16string_view symbols_of(int32_t token) const {
    return std::u16string_view(symbols_).substr(starts_[token], starts_[token + 1] - starts_[token]);
  }
  void build_trie();

  std::u16string symbols_;
  std::vector<uint32_t> starts_{0};
  std::vector<int32_t> sorted_;
  std::vector<Node> nodes_;  // The last one only marks the end.
  size_t longest_ = 0;
};

}  // namespace tachy::grammar
