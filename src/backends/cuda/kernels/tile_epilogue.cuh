// Runs a matmul's epilogue on a tile whose accumulators have passed through shared memory, whatever layout made them.
#pragma once

#include "fragment.cuh"

namespace tachy::device {

// `kThreads` threads take `kRows` rows of `kOutputs` columns, in as few passes as runs of eight allow.
template <class Part, int kRows, int kOutputs, int kThreads, bool kRagged>
class TileEpilogue {
  static constexpr int kPerThread = ceil_div(kRows * kOutputs, kThreads);
  static constexpr int kRun = kPerThread > 4 || kOutputs > 128 ? 8 : kPerThread > 2 || kOutputs > 64 ? 4 : 2;
  static constexpr int kLanes = kOutputs / kRun;
  static_assert(kLanes <= 32, "a Fragment takes more lanes to be the whole block");
  static constexpr int kRowsPerPass = kThreads / kLanes;
  static constexpr int kPasses = ceil_div(kRows, kRowsPerPass);
  using F = Fragment<kRun, 1, kLanes, kRagged>;

 public:
  // `row_of(i)` is the result's row that the tile's row i stands for; `thread` counts from 0 to kThreads.
  template <class RowOf>
  TACHY_DEVICE TileEpilogue(int thread, int begin, int rows, RowOf row_of) : first_(thread / kLanes) {
    TACHY_UNROLL for (int pass = 0; pass < kPasses; ++pass) {
      const int i = first_ + pass * kRowsPerPass;
      fragments_[pass] = {max(0, min(row_of(i), rows - 1)), i < kRows && row_of(i) < rows, begin, Part::kWidth};
    }
  }

  TACHY_DEVICE void load_constants(const Args& args) {
    TACHY_UNROLL for (int pass = 0; pass < kPasses; ++pass) {
      programs_[pass].load_constants(args, fragments_[pass], pass == 0 ? nullptr : programs_);
    }
  }

  TACHY_DEVICE void prefetch_constants(const Args& args) { programs_[0].prefetch_constants(args, fragments_[0]); }

  TACHY_DEVICE void load_values(const Args& args) {
    TACHY_UNROLL for (int pass = 0; pass < kPasses; ++pass) programs_[pass].load_values(args, fragments_[pass]);
  }

  // `sum(i, j)` is the product of the tile's row i with its weight row j; a pair's second result starts at kOutputs.
  template <int kResults, class Sum>
  TACHY_DEVICE void apply(const Args& args, Sum sum) {
    TACHY_UNROLL for (int pass = 0; pass < kPasses; ++pass) {
      const F& fragment = fragments_[pass];
      // Only the last pass may be skipped, so that the others' instructions can interleave.
      if (pass == kPasses - 1 && !__any_sync(~0U, fragment.live)) return;
      float results[2][kRun];
      TACHY_UNROLL for (int i = 0; i < kResults * kRun; ++i) {
        const int j = i / kRun * kOutputs + fragment.lane() * kRun + i % kRun;
        results[i / kRun][i % kRun] = sum(min(first_ + pass * kRowsPerPass, kRows - 1), j);
      }

      programs_[pass].apply(args, fragment, results[0], results[1]);
    }
  }

 private:
  int first_;
  F fragments_[kPasses];
  typename Part::template Program<F> programs_[kPasses];
};

}  // namespace tachy::device
