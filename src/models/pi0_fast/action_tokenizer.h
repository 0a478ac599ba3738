// FAST: a chunk's cosine transform over time, rounded, spelt as characters and compressed by a byte-level BPE.
#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <vector>

namespace tachy::pi0_fast {

class ActionTokenizer {
 public:
  // From the folder that its processor saved. The code in there is never run.
  explicit ActionTokenizer(const std::filesystem::path& folder);

  [[nodiscard]] int64_t size() const { return std::ssize(pieces_); }
  // Every dimension's coefficient of the lowest frequency, then of the next. Throws unless the ids spell whole ones.
  [[nodiscard]] std::vector<double> coefficients(std::span<const int32_t> ids) const;
  // All that those depend on.
  [[nodiscard]] std::string identity() const;

 private:
  std::vector<std::string> pieces_;  // Their bytes, by id.
  double scale_ = 0;
  int64_t min_token_ = 0;
};

// The orthonormal inverse of the cosine transform along the rows of `coefficients` [chunk, width].
std::vector<float> inverse_dct(std::span<const double> coefficients, int64_t width);

}  // namespace tachy::pi0_fast
