#include "io/bpe.h"

#include <utf8proc.h>

#include <queue>

#include "core/error.h"

namespace tachy::io {

std::optional<int32_t> Bpe::find(const std::string& piece) const {
  const auto found = vocabulary_.find(piece);
  return found == vocabulary_.end() ? std::nullopt : std::optional(found->second);
}

void Bpe::add_merge(const std::string& left, const std::string& right) {
  const auto token = [&](const std::string& piece) {
    if (const std::optional<int32_t> found = find(piece)) return *found;
    throw Error("a merge needs the piece '{:.100}', which the vocabulary lacks", piece);
  };
  merges_[{token(left), token(right)}] = {ranks_++, token(left + right)};
}

std::vector<int32_t> Bpe::spell(std::string_view word) const {
  std::vector<int32_t> symbols;
  while (!word.empty()) {
    const std::string letter(word.substr(0, utf8proc_utf8class[static_cast<uint8_t>(word.front())]));
    word.remove_prefix(letter.size());
    if (const std::optional<int32_t> token = find(letter)) {
      symbols.push_back(*token);
    } else if (byte_fallback_) {
      for (const char byte : letter)
        symbols.push_back(vocabulary_.at(fmt::format("<0x{:02X}>", static_cast<uint8_t>(byte))));
    }
  }
  return symbols;
}

// A word may be a whole document, so the pairs wait in a heap, by rank and then from the left.
void Bpe::encode(std::string_view word, std::vector<int32_t>& tokens) const {
  if (const auto token = whole_words_ ? find(std::string(word)) : std::nullopt) return tokens.push_back(*token);
  constexpr int32_t kMerged = -1;
  std::vector<int32_t> symbols = spell(word);
  const int64_t size = std::ssize(symbols);
  std::vector<int64_t> before(size);
  std::vector<int64_t> after(size);
  const auto merge_at = [&](int64_t at) {
    return at < 0 || after[at] == size ? merges_.end() : merges_.find({symbols[at], symbols[after[at]]});
  };
  using Candidate = std::pair<size_t, int64_t>;
  std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> candidates;
  const auto offer = [&](int64_t at) {
    if (const auto merge = merge_at(at); merge != merges_.end()) candidates.emplace(merge->second.rank, at);
  };
  for (int64_t at = 0; at < size; ++at) {
    before[at] = at - 1;
    after[at] = at + 1;
    offer(at);
  }

  while (!candidates.empty()) {
    const auto [rank, at] = candidates.top();
    candidates.pop();
    const auto merge = merge_at(at);
    if (merge == merges_.end() || merge->second.rank != rank) continue;  // One of the pair has merged since.
    symbols[at] = merge->second.token;
    symbols[after[at]] = kMerged;
    after[at] = after[after[at]];
    if (after[at] < size) before[after[at]] = at;
    offer(before[at]);
    offer(at);
  }
  for (int64_t at = 0; at < size; at = after[at]) tokens.push_back(symbols[at]);
}

}  // namespace tachy::io
