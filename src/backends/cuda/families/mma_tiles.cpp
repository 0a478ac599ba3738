#include "backends/cuda/families/mma_tiles.h"

#include <cmath>
#include <numeric>

namespace tachy::cuda {
namespace {

// A quarter of a multiprocessor has so many registers for each lane of its warps.
constexpr int kQuarterRegisters = 512;

int registers_with(int64_t warps) { return std::min<int>(kQuarterRegisters / ceil_div(warps, 4) / 8 * 8, 255); }

// Of work that overlaps, but never perfectly.
double slowest(std::initializer_list<double> times) {
  double cubes = 0;
  for (const double time : times) cubes += time * time * time;
  return std::cbrt(cubes);
}

}  // namespace

int MmaTiles::slice_bytes() const {
  const bool has_long_runs = shape.block > 0 && shape.block % 128 == 0 && step_bytes / teams >= 128;
  return shape.is_packed || has_long_runs ? 128 : 64;
}

int MmaTiles::run_bytes() const { return std::gcd(static_cast<int>(shape.block), slice_bytes()); }

bool MmaTiles::scales_are_aligned() const {
  const std::optional<View>& scales = shape.matmul.w_scales;
  return scales && step_bytes / 2 / shape.matmul.block % 4 == 0 && scales->strides[0] % 4 == 0 &&
         scales->offset % 4 == 0;
}

int MmaTiles::scale_words() const {
  if (!shape.is_packed) return shape.block > 0 ? step_bytes / run_bytes() : 0;
  return static_cast<int>(ceil_div(step_bytes / 2 / shape.matmul.block + (scales_are_aligned() ? 0 : 3), 4));
}

int64_t MmaTiles::stage_bytes() const {
  const int scales = 4 * scale_words() * (shape.is_packed ? weight_rows : rows);
  return round_up((rows + weight_rows / problem.packing) * step_bytes + scales, 128);
}

// A short step that its ring cannot hold would otherwise wait for memory after the previous kernel has ended.
int64_t MmaTiles::prefetched_steps() const {
  const bool is_short = steps > stages && steps <= 4 * stages && blocks <= 2 * problem.multiprocessors;
  return is_short && row_tiles <= 2 && !shape.convolves ? steps - stages + 1 : 0;
}

MmaTiles::Resources MmaTiles::resources() const {
  const int threads = 32 * warps;
  const int sums = down * across * 4;
  // Beside the accumulators: a slice of w, two of x, a run's products or an expansion's temporaries, and addresses.
  // Some GPUs hold FP8 operands widened.
  const int operand_bytes = slice_bytes() * (shape.matmul.x.dtype == DType::e4m3 ? 2 : 1);
  const int multiplying = sums + (down + 1) * operand_bytes / 8 + (shape.block > 0 ? 8 * down + 4 : 0) +
                          (shape.is_packed ? 16 : 0) + (shape.convolves ? 44 : 36);
  const int64_t ring_bytes = stages * stage_bytes();
  // Past these counts of accumulators the compiler often spills, whatever else the loop holds.
  const int most_sums = shape.block == 0 ? 144 : shape.is_integer ? 72 : 56;
  if (sums > most_sums || multiplying > registers_with(warps) || ring_bytes > problem.shared_limit) return {};

  for (int rounds = sums > 128 || (sums > 96 && splits == 1) ? 2 : 1; rounds <= (splits > 1 ? 1 : across); ++rounds) {
    const int round_across = static_cast<int>(ceil_div(across, rounds));
    if (ceil_div(across, round_across) != rounds) continue;
    const int round_rows = warps_x * round_across * 8;
    const int64_t staged_bytes = int64_t{4} * teams * round_rows * (weight_rows + 4);
    if (staged_bytes >
        (rounds < across && splits == 1 ? std::max<int64_t>(ring_bytes, 48 << 10) : problem.shared_limit))
      continue;

    // As kernels/tile_epilogue.cuh deals a round out to the threads.
    const int64_t own_rows = ceil_div(round_rows, splits);
    const int64_t each = ceil_div(own_rows * outputs, threads);
    const int run = each > 4 || outputs > 128 ? 8 : each > 2 || outputs > 64 ? 4 : 2;
    const auto passes = static_cast<int>(ceil_div(own_rows * outputs, threads * run));
    const Operands& loads = problem.operands;
    const int operands = passes * (run * loads.by_element + 4 * loads.by_row + 1) + run * loads.by_column;
    const auto letters = static_cast<int>(ceil_div(own_rows * weight_rows / 4, threads)) * (splits - 1);
    const int finishing = sums - down * round_across * 4 + operands + std::max(6 * letters, 3 * run) + 32;
    if (finishing > registers_with(warps)) continue;

    Resources used{.rounds = rounds, .shared_bytes = std::max(ring_bytes, staged_bytes), .by_registers = 1};
    // The compiler starts the products of many runs before it scales any, as far as it finds registers.
    const int unscaled = shape.block > 0 ? std::min(sums * step_bytes / teams / run_bytes(), 112) : 0;
    used.loads_early = rounds == 1 && multiplying + unscaled + operands <= (warps == 4 ? 208 : 112);
    const int needed = std::max({multiplying + (used.loads_early ? unscaled + operands + 8 : 16), finishing + 16, 104});
    // More than four warps to a quarter gain nothing, and few rows gain more from registers than from a third block.
    const int most_blocks = needed > 112 && warps == 4 ? 2 : 16 / warps;
    while (used.by_registers < most_blocks && registers_with(warps * (used.by_registers + 1)) >= needed)
      ++used.by_registers;
    used.capacity = std::min<int64_t>(used.by_registers,
                                      problem.architecture.shared_per_multiprocessor / (used.shared_bytes + 1024));
    return used;
  }
  return {};
}

// The constants are cycles, or bytes a cycle, fitted to about a thousand timings on an H200.
MmaTiles::Block MmaTiles::block_cycles(const Resources& used) const {
  constexpr double kIssueToScale = 20;    // Of an `mma`'s results.
  constexpr double kIssueToExpand = 1.3;  // Of 16 weight rows, for each byte of x.
  constexpr double kIssueToCopy = 5;      // Of 2 KB, one instruction in each quarter.
  constexpr double kFromL2 = 70;          // Steps of half a line get half of it.
  constexpr double kBarrierLatency = 30;
  constexpr double kLoadLatency = 225;
  constexpr double kLaunchLatency = 4500;
  constexpr double kRoundLatency = 280;
  constexpr double kLetterLatency = 670;
  constexpr double kLetterLatencyEach = 160;  // Of the splits.
  // Sums that a multiprocessor stages, finishes and posts in a cycle.
  constexpr double kStaged = 23;
  constexpr double kFinished = 8;
  constexpr double kPosted = 3;

  const double true_rows = static_cast<double>(shape.rows * shape.products) / row_tiles;
  const double share = 1.0 * step_bytes / teams;
  const double mmas = down * across * share / 32;  // A warp's, in a step.
  const double tensor = warps * mmas * std::min(problem.architecture.mma_cycles, shape.is_integer ? 4 : 8.0);
  const double scaling = shape.block > 0 ? mmas * 32 / run_bytes() * kIssueToScale : 0;
  const double expanding = shape.is_packed ? down * share * kIssueToExpand : 0;
  const double issue = warps / 4.0 * (mmas + scaling + expanding) + stage_bytes() / 2048.0 * kIssueToCopy;
  const double shared = (warps * share * (down * 16.0 / problem.packing + across * 8) + stage_bytes()) / 128;
  const double l2 = (true_rows + 1.0 * weight_rows / problem.packing) * std::max(step_bytes, 128) / kFromL2;
  const double step = slowest({tensor, issue, shared, l2});
  const double epilogue = rows * weight_rows * teams / kStaged + true_rows * outputs / splits / kFinished +
                          (splits > 1 ? true_rows * weight_rows / kPosted : 0);
  const double step_waits =
      kBarrierLatency + 0.2 * (issue + shared) / warps + (steps > stages ? kLoadLatency / (stages - 1) : 0);
  const double waits = kLaunchLatency + (used.loads_early ? 0 : kRoundLatency * used.rounds) +
                       (splits > 1 ? kLetterLatency + kLetterLatencyEach * splits : 0);
  const double busy = steps * step + epilogue;
  return {busy, busy + steps * step_waits + waits};
}

double MmaTiles::cycles(const Resources& used) const {
  constexpr double kFromMemory = 13;  // Bytes a cycle, for each multiprocessor.
  constexpr double kMemoryLatency = 600;
  const auto [busy, alone] = block_cycles(used);
  const double weight_bytes =
      1.0 * shape.products * column_tiles * weight_rows * splits * steps * step_bytes / problem.packing;
  const int64_t waves = ceil_div(blocks_each(), used.capacity);
  // A ring must also hold enough to keep memory busy.
  const double trips = row_tiles > 4 * shape.products ? 0 : waves * (steps > stages ? steps / (stages - 1.0) : 1);
  const double computing = slowest({blocks_each() * busy, waves * alone});
  const double loading = slowest({weight_bytes / kFromMemory / problem.multiprocessors, trips * kMemoryLatency});
  return std::sqrt(computing * computing + loading * loading);
}

bool MmaTiles::would_crowd(const Resources& used) const {
  constexpr double kLongCycles = 7000;
  return blocks_each() < used.capacity && block_cycles(used).busy > kLongCycles;
}

}  // namespace tachy::cuda
