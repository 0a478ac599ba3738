#include "io/tokenizers/bpe.h"

#include <utf8proc.h>

#include <queue>
#include <utility>

#include "core/error.h"

namespace tachy::io {
namespace {

uint64_t pair_of(uint32_t left, uint32_t right) { return uint64_t{left} << 32 | right; }

}  // namespace

Bpe::Bpe(Vocabulary vocabulary, const Merges& merges, Options options)
    : vocabulary_(std::move(vocabulary)), options_(std::move(options)) {
  for (int byte = 0; options_.byte_fallback && byte < 256; ++byte) {
    byte_tokens_.push_back(require(fmt::format("<0x{:02X}>", byte), "byte_fallback"));
  }
  // These lookups miss the cache. So a piece that several merges in a row give is sought once, and the table is filled
  // in a loop of its own, where the misses overlap.
  std::vector<std::pair<uint64_t, int32_t>> pairs;
  pairs.reserve(merges.lengths.size());
  std::string_view text = merges.text;
  std::string_view merged;
  int32_t token = 0;
  for (const auto& [left, right] : merges.lengths) {
    const std::string_view both = text.substr(0, left + right);
    const uint64_t pair = pair_of(require(both.substr(0, left), "a merge"), require(both.substr(left), "a merge"));
    if (std::exchange(merged, both) != both || both.empty()) token = require(both, "a merge");
    if (!options_.reserved.contains(token)) pairs.emplace_back(pair, token);
    text.remove_prefix(both.size());
  }
  merges_.reserve(pairs.size());
  for (uint32_t rank = 0; const auto& [pair, result] : pairs) merges_.set(pair, {rank++, result});
}

int32_t Bpe::require(std::string_view piece, std::string_view user) const {
  if (const int32_t* token = vocabulary_.find(piece)) return *token;
  throw Error("in the tokenizer, {} needs the piece '{:.100}', which the vocabulary lacks", user, piece);
}

std::vector<int32_t> Bpe::spell(std::string_view word) const {
  std::vector<int32_t> symbols;
  while (!word.empty()) {
    const std::string letter(word.substr(0, utf8proc_utf8class[static_cast<uint8_t>(word.front())]));
    word.remove_prefix(letter.size());
    if (const int32_t* token = vocabulary_.find(word.empty() ? letter + options_.word_end : letter)) {
      symbols.push_back(*token);
    } else if (options_.byte_fallback) {
      for (const char byte : letter) symbols.push_back(byte_tokens_[static_cast<uint8_t>(byte)]);
    } else if (options_.unknown) {
      symbols.push_back(*options_.unknown);
    }
  }
  return symbols;
}

// A word may be a whole document, so the pairs wait in a heap, by rank and then from the left.
void Bpe::encode(std::string_view word, std::vector<int32_t>& tokens) const {
  const int32_t* whole = options_.whole_words ? vocabulary_.find(word) : nullptr;
  if (whole != nullptr && !options_.reserved.contains(*whole)) return tokens.push_back(*whole);
  constexpr int32_t kMerged = -1;
  std::vector<int32_t> symbols = spell(word);
  const int64_t size = std::ssize(symbols);
  std::vector<int64_t> before(size);
  std::vector<int64_t> after(size);
  const auto merge_at = [&](int64_t at) {
    return at < 0 || after[at] == size ? nullptr : merges_.find(pair_of(symbols[at], symbols[after[at]]));
  };
  using Candidate = std::pair<uint32_t, int64_t>;
  std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> candidates;
  const auto offer = [&](int64_t at) {
    if (const Merge* merge = merge_at(at)) candidates.emplace(merge->rank, at);
  };
  for (int64_t at = 0; at < size; ++at) {
    before[at] = at - 1;
    after[at] = at + 1;
    offer(at);
  }

  while (!candidates.empty()) {
    const auto [rank, at] = candidates.top();
    candidates.pop();
    const Merge* merge = merge_at(at);
    if (merge == nullptr || merge->rank != rank) continue;  // One of the pair has merged since.
    symbols[at] = merge->token;
    symbols[after[at]] = kMerged;
    after[at] = after[after[at]];
    if (after[at] < size) before[after[at]] = at;
    offer(before[at]);
    offer(at);
  }
  for (int64_t at = 0; at < size; at = after[at]) tokens.push_back(symbols[at]);
}

}  // namespace tachy::io
