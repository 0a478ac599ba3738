#include "tasks/chat/grammar/vocabulary.h"

#include <algorithm>
#include <map>

#include "tasks/chat/grammar/notation.h"

namespace tachy::grammar {

Vocabulary::Vocabulary(const io::Tokenizer& tokenizer, int64_t size, const ChatFormat& format,
                       std::span<const int32_t> ends) {
  std::map<int32_t, Symbol> controls;
  for (const auto& [text, symbol] : {std::pair(format.thought.open, kOpenThought),
                                     {format.thought.close, kCloseThought},
                                     {format.call.open, kOpenCall},
                                     {format.call.close, kCloseCall},
                                     {kGemmasQuote, kQuote}}) {
    if (const std::optional<int32_t> token = tokenizer.added_token(text)) controls[*token] = symbol;
  }
  for (const int32_t token : ends) controls[token] = kEnd;

  for (int32_t token = 0; token < size; ++token) {
    if (const auto control = controls.find(token); control != controls.end()) {
      symbols_ += control->second;
    } else if (tokenizer.is_special(token)) {
      symbols_ += kOtherControl;
    } else {
      for (const uint8_t byte : tokenizer.bytes_of(token)) symbols_ += byte;
    }
    starts_.push_back(symbols_.size());
    if (!symbols_of(token).empty()) sorted_.push_back(token);
  }
  std::ranges::sort(sorted_, {}, [&](int32_t token) { return symbols_of(token); });
  build_trie();
}

void Vocabulary::build_trie() {
  std::vector<uint32_t> path;  // The nodes of the token before.
  const auto close_from = [&](size_t depth) {
    for (; path.size() > depth; path.pop_back()) nodes_[path.back()].end = nodes_.size();
  };
  std::u16string_view before;
  for (uint32_t i = 0; i < sorted_.size(); ++i) {
    const std::u16string_view symbols = symbols_of(sorted_[i]);
    close_from(std::ranges::mismatch(before, symbols).in1 - before.begin());
    for (uint32_t depth = path.size(); depth < symbols.size(); ++depth) {
      path.push_back(nodes_.size());
      nodes_.push_back({.symbol = symbols[depth], .depth = depth, .token = i});
    }
    longest_ = std::max(longest_, symbols.size());
    before = symbols;
  }
  close_from(0);
  nodes_.push_back({.token = static_cast<uint32_t>(sorted_.size())});
}

Term Vocabulary::after(Terms& terms, Term term, int32_t token) const {
  const std::u16string_view symbols = symbols_of(token);
  for (size_t i = 0; i < symbols.size() && term != kNothing; ++i) term = terms.after(term, symbols[i]);
  return symbols.empty() ? kNothing : term;
}

std::optional<std::vector<int32_t>> Vocabulary::allowed(Terms& terms, Term term, size_t most) const {
  std::vector<int32_t> tokens;
  std::vector<Term> states(longest_ + 1, term);  // At each depth of the path to the node.
  for (size_t i = 0; i + 1 < nodes_.size();) {
    const Node& node = nodes_[i];
    states[node.depth + 1] = terms.after(states[node.depth], node.symbol);
    if (states[node.depth + 1] == kNothing) {
      i = node.end;
      continue;
    }
    ++i;
    for (uint32_t place = node.token; place < nodes_[i].token; ++place) tokens.push_back(sorted_[place]);
    if (tokens.size() > most) return std::nullopt;
  }
  return tokens;
}

}  // namespace tachy::grammar
