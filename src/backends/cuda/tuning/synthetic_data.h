// Pseudo-random contents for the buffers of some steps, so that kernels can be checked and timed before any weight is
// loaded. Values suit their use: sums come out near one, divisors are positive, and lengths and indices are in range.
#pragma once

#include <map>
#include <memory>
#include <span>
#include <vector>

#include "backends/cuda/plan_on_gpu.h"

namespace tachy::cuda {

// What a buffer is filled with.
struct Pattern {
  enum class Spread : uint8_t {
    around_zero,  // Up to 2^exponent either way.
    positive,     // From half of 2^exponent to twice that.
    unwritten,    // All bits set, which is NaN in the types that have one.
  };
  DType dtype = DType::f32;
  Spread spread = Spread::around_zero;
  int exponent = 0;

  auto operator<=>(const Pattern&) const = default;
};

// A buffer repeats its pattern after 4 MB, and all repeats share their pages, so the largest weights cost the host no
// memory. That matters where the GPU has none of its own.
class Patterns {
 public:
  // Writable. `seed` moves the start within the pattern.
  std::shared_ptr<std::byte> map(const Pattern& pattern, int64_t bytes, uint32_t seed);

 private:
  std::map<Pattern, std::shared_ptr<const int>> files_;
};

class SyntheticData {
 public:
  // Sequences are up to `padding` rows shorter than their bounds.
  SyntheticData(const Plan& plan, std::span<const Step> steps, int64_t padding, Patterns& patterns);

  // By buffer; null for those that the steps do not touch.
  [[nodiscard]] std::vector<std::byte*> places() const;
  // Copies a buffer to its place on the GPU.
  void upload(int buffer, PlanOnGpu& on_gpu) const;

 private:
  struct Filled {
    std::shared_ptr<std::byte> data;
    bool repeats = true;
  };

  void fill(int buffer, const Pattern& pattern);
  void fill_operands(const Matmul& matmul);
  void fill_operands(const Attention& attention);
  void fill_operands(const Resize& resize);
  void fill_operands(const RoutineCall& call);
  void fill_operands(const Program& program);
  void fill_lengths(std::span<const Step> steps, int64_t padding);
  void fill_codebook(const View& view);
  template <class T>
  void set(int buffer, int64_t first, const std::vector<T>& elements);

  const Plan& plan_;
  Patterns& patterns_;
  std::map<int, Filled> buffers_;
};

// The shape whose rows the step's length counts.
const Shape& rows_shape(const Step& step);

}  // namespace tachy::cuda
