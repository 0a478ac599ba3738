#include "io/tokenizers/unigram.h"

#include <utf8proc.h>

#include <algorithm>
#include <cmath>

namespace tachy::io {

Unigram::Unigram(const std::vector<Piece>& pieces, int32_t unknown) : unknown_{unknown, INFINITY} {
  constexpr double kUnknownPenalty = 10;
  for (int32_t token = 0; const auto& [text, score] : pieces) {
    pieces_[text] = {token++, score};
    unknown_.score = std::min(unknown_.score, score - kUnknownPenalty);
  }
}

// Viterbi's algorithm. Of two equal paths, the one whose last piece is longer wins.
void Unigram::encode(std::string_view word, std::vector<int32_t>& tokens) const {
  struct Path {
    double score = 0;
    size_t last_size = 0;  // Of its last piece, or 0 if there is no path yet.
    int32_t last = 0;
  };
  std::vector<Path> best(word.size() + 1);  // By where they end.
  for (size_t start = 0, letter = 0; start < word.size(); start += letter) {
    const auto offer = [&](size_t size, const Known& piece) {
      const Path path{best[start].score + piece.score, size, piece.token};
      if (Path& known = best[start + size]; known.last_size == 0 || path.score > known.score) known = path;
    };
    letter = static_cast<uint8_t>(utf8proc_utf8class[static_cast<uint8_t>(word[start])]);
    if (!pieces_.contains(word.substr(start, letter))) offer(letter, unknown_);
    for (size_t size = letter; start + size <= word.size(); ++size) {
      const std::string_view text = word.substr(start, size);
      const auto next = pieces_.lower_bound(text);
      if (next == pieces_.end() || !next->first.starts_with(text)) break;
      if (next->first.size() == size) offer(size, next->second);
    }
  }

  std::vector<int32_t> backwards;
  for (size_t end = word.size(); end > 0; end -= best[end].last_size) {
    const int32_t token = best[end].last;
    if (token != unknown_.token || backwards.empty() || backwards.back() != token) backwards.push_back(token);
  }
  tokens.insert(tokens.end(), backwards.rbegin(), backwards.rend());
}

}  // namespace tachy::io
