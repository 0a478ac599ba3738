#include "backends/cpu/gemm.h"

#include <algorithm>
#include <array>

#include "backends/cpu/steps.h"
#include "backends/cpu/vectors.h"
#include "quant/formats.h"

// The accumulators are an array of vectors, which needs vectors of a known size: Arm uses NEON.
#define HWY_DISABLED_TARGETS (HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128)
// Highway includes this file again for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/gemm.cpp"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tachy::cpu::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;
namespace {

constexpr int64_t kPanel = PackedRows::kPanel;
constexpr int64_t kChunk = PackedRows::kChunk;

constexpr hn::CappedTag<float, kPanel> kF32;
constexpr int64_t kLanes = hn::MaxLanes(kF32);
using Floats = hn::Vec<decltype(kF32)>;

// The rows of w in one strip. Two vectors of accumulators for each take three quarters of the registers.
constexpr int64_t kStrip = (HWY_ARCH_ARM_A64 || HWY_TARGET <= HWY_AVX3) ? kWholeStrips : kWholeStrips / 2;

// Where a row starts in panels of `columns` columns.
constexpr int64_t row_start(int64_t row, int64_t columns) { return row / kPanel * kPanel * columns + row % kPanel; }

// Adds the products of `kVectors` vectors of x's rows with a strip of w, over one chunk of K, to `tile`.
// Meanwhile fetches the `next` strip, whose rows are too short for the processor to see them coming.
template <int kVectors>
HWY_NOINLINE void multiply_strip(const float* x, int64_t row, int64_t columns, const float* strip, Matrix next,
                                 float* tile) {
  const float* starts[kVectors];
  Floats acc[kVectors][kStrip];
#pragma GCC unroll 2
  for (int v = 0; v < kVectors; ++v) {
    starts[v] = x + row_start(row + v * kLanes, columns);
#pragma GCC unroll 12
    for (int n = 0; n < kStrip; ++n) acc[v][n] = hn::Zero(kF32);
  }
  const int64_t pair_bytes = bytes_of(next.dtype, 2);
  for (int64_t k = 0; k < columns; ++k) {
    const int64_t turn = k & 15;  // Each row is fetched once in 16 columns: at most a cache line.
    __builtin_prefetch(next.data + ((std::min(turn, next.rows - 1) * next.stride + k - turn) * pair_bytes >> 1), 0, 2);
#pragma GCC unroll 12
    for (int n = 0; n < kStrip; ++n) {
      const Floats weight = hn::Set(kF32, strip[n * kChunk + k]);
#pragma GCC unroll 2
      for (int v = 0; v < kVectors; ++v) {
        acc[v][n] = hn::MulAdd(hn::Load(kF32, starts[v] + k * kPanel), weight, acc[v][n]);
      }
    }
  }
#pragma GCC unroll 2
  for (int v = 0; v < kVectors; ++v) {
    float* cell = tile + row_start(row + v * kLanes, kStrip);
#pragma GCC unroll 12
    for (int n = 0; n < kStrip; ++n, cell += kPanel) hn::Store(hn::Add(hn::Load(kF32, cell), acc[v][n]), kF32, cell);
  }
}

void read_row(const Weights& weights, int64_t row, int64_t first, int64_t count, float* out) {
  cpu::widen(weights.codes.dtype, weights.codes.at(row, first), count, out);
  for (int64_t start = 0; weights.block > 0 && start < count; start += weights.block) {
    const float scale = load_element(weights.scales.dtype, weights.scales.at(row, 0), (first + start) / weights.block);
#pragma omp simd
    for (int64_t k = start; k < std::min(start + weights.block, count); ++k) out[k] *= scale;
  }
}

}  // namespace

void multiply(const PackedRows& x, const Weights& weights, float* out) {
  const Matrix& w = weights.codes;
  // As [strip][panel][row of w in the strip][row of x in the panel].
  const int64_t height = round_up(x.rows(), kPanel);
  const int64_t size = height * round_up(w.rows, kStrip);
  const auto tile = hwy::AllocateAligned<float>(size);
  std::fill_n(tile.get(), size, 0.0F);

  HWY_ALIGN std::array<float, kStrip * kChunk> strip{};
  for (int64_t first = 0; first < x.columns(); first += kChunk) {
    const int64_t columns = std::min(kChunk, x.columns() - first);
    for (int64_t output = 0; output < w.rows; output += kStrip) {
      for (int64_t n = output; n < std::min(output + kStrip, w.rows); ++n) {
        read_row(weights, n, first, columns, &strip[(n - output) * kChunk]);
      }
      const int64_t ahead = std::min(output + kStrip, w.rows - 1);
      const Matrix next{w.at(ahead, first), w.dtype, std::min(kStrip, w.rows - ahead), w.stride};
      for (int64_t row = 0; row < x.rows(); row += 2 * kLanes) {
        const auto kernel = row + kLanes < x.rows() ? multiply_strip<2> : multiply_strip<1>;
        kernel(x.chunk(first), row, columns, strip.data(), next, &tile[output * height]);
      }
    }
  }

  for (int64_t row = 0; row < x.rows(); ++row) {
    for (int64_t output = 0; output < w.rows; output += kStrip) {
      const float* cell = &tile[output * height + row_start(row, kStrip)];
      for (int64_t n = 0; n < std::min(kStrip, w.rows - output); ++n) out[row * w.rows + output + n] = cell[n * kPanel];
    }
  }
}

}  // namespace tachy::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tachy::cpu {

PackedRows::PackedRows(int64_t rows, int64_t columns, const Reader& read)
    : rows_(rows), columns_(columns), elements_(hwy::AllocateAligned<float>(round_up(rows, kPanel) * columns)) {
  const int64_t height = round_up(rows, kPanel);
#pragma omp parallel for collapse(2) if (rows * columns >= kParallelElements)
  for (int64_t first = 0; first < columns; first += kChunk) {
    for (int64_t top = 0; top < height; top += kPanel) {
      const int64_t count = std::min(kChunk, columns - first);
      float* panel = &elements_[first * height + top * count];
      for (int64_t row = top; row < top + kPanel; ++row) {
        std::array<float, kChunk> run{};
        if (row < rows) read(row, first, count, run.data());
        for (int64_t k = 0; k < count; ++k) panel[k * kPanel + row - top] = run[k];
      }
    }
  }
}

HWY_EXPORT(multiply);

void multiply(const PackedRows& x, const Weights& weights, float* out) {
  HWY_DYNAMIC_DISPATCH(multiply)(x, weights, out);
}

}  // namespace tachy::cpu
#endif
