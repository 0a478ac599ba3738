#include "backends/cuda/families/mma_tiles.h"

#include <cmath>
#include <numeric>

namespace tachy::cuda {
namespace {

// A scheduler has so many registers for each lane of its warps.
constexpr int kSchedulerRegisters = 512;
constexpr int kMmaBytes = 32;  // Of K.

int registers_with(int64_t warps) {
  return std::min<int>(kSchedulerRegisters / ceil_div(warps, kSchedulers) / 8 * 8, 255);
}

// Of work that overlaps, but never perfectly.
double slowest(std::initializer_list<double> times) {
  double cubes = 0;
  for (const double time : times) cubes += time * time * time;
  return std::cbrt(cubes);
}

}  // namespace

int MmaTiles::slice_bytes() const {
  const bool has_long_runs = task.block > 0 && task.block % 128 == 0 && step_bytes / teams >= 128;
  return task.is_packed || has_long_runs ? 128 : 64;
}

int MmaTiles::run_bytes() const { return std::gcd(static_cast<int>(task.block), slice_bytes()); }

bool MmaTiles::scales_are_aligned() const {
  const std::optional<View>& scales = task.matmul.w_scales;
  return scales && step_bytes / 2 / task.matmul.block % 4 == 0 && scales->strides[0] % 4 == 0 &&
         scales->offset % 4 == 0;
}

int MmaTiles::scale_words() const {
  if (!task.is_packed) return task.block > 0 ? step_bytes / run_bytes() : 0;
  return static_cast<int>(ceil_div(step_bytes / 2 / task.matmul.block + (scales_are_aligned() ? 0 : 3), 4));
}

int64_t MmaTiles::stage_bytes() const {
  const int scales = 4 * scale_words() * (task.is_packed ? weight_rows : rows);
  return round_up((rows + weight_rows / task.packing) * step_bytes + scales, 128);
}

// A short step that its ring cannot hold would otherwise wait for memory after the previous kernel has ended.
int64_t MmaTiles::prefetched_steps() const {
  const bool is_short = steps > stages && steps <= 4 * stages && blocks <= 2 * task.multiprocessors;
  return is_short && row_tiles <= 2 && !task.convolves ? steps - stages + 1 : 0;
}

MmaTiles::Resources MmaTiles::resources() const {
  // In registers of a thread.
  constexpr int kAddressing = 36;
  constexpr int kAddressingTaps = 44;
  constexpr int kExpanding = 16;
  constexpr int kFinishing = 32;
  constexpr int kPerMessage = 6;
  constexpr int kMargin = 16;
  constexpr int kLeast = 104;
  constexpr int kLight = 112;  // With the margin, four warps fit on a scheduler,
  constexpr int kHeavy = 208;  // and here two.
  const int threads = 32 * warps;
  const int acc = m_tiles * n_tiles * 4;
  // Beside the accumulators: a slice of w, two of x, a run's products or an expansion's temporaries, and addresses.
  // Some GPUs hold FP8 operands widened.
  const int operand_bytes = slice_bytes() * (task.matmul.x.dtype == DType::e4m3 ? 2 : 1);
  const int multiplying = acc + (m_tiles + 1) * operand_bytes / 8 + (task.block > 0 ? 8 * m_tiles + 4 : 0) +
                          (task.is_packed ? kExpanding : 0) + (task.convolves ? kAddressingTaps : kAddressing);
  const int64_t ring_bytes = stages * stage_bytes();
  // Past these counts of accumulators the compiler often spills, whatever else the loop holds.
  const int most_unscaled = task.is_integer && task.results > 1 && warps_x > 1 ? 128 : 144;
  const int most_acc = task.block == 0 ? most_unscaled : task.is_integer ? 72 : 56;
  if (acc > most_acc || multiplying > registers_with(warps) || ring_bytes > task.most_shared) return {};

  for (int rounds = acc > 128 || (acc > 96 && splits == 1) ? 2 : 1; rounds <= (splits > 1 ? 1 : n_tiles); ++rounds) {
    const int round_n_tiles = static_cast<int>(ceil_div(n_tiles, rounds));
    if (ceil_div(n_tiles, round_n_tiles) != rounds) continue;
    const int round_rows = warps_x * round_n_tiles * 8;
    const int64_t staged_bytes = int64_t{4} * teams * round_rows * (weight_rows + 4);
    if (staged_bytes > (rounds < n_tiles && splits == 1 ? std::max<int64_t>(ring_bytes, 48 << 10) : task.most_shared))
      continue;

    // As kernels/tile_epilogue.cuh deals a round out to the threads.
    const int64_t own_rows = ceil_div(round_rows, splits);
    const int64_t each = ceil_div(own_rows * outputs, threads);
    const int run = each > 4 || outputs > 128 ? 8 : each > 2 || outputs > 64 ? 4 : 2;
    const auto passes = static_cast<int>(ceil_div(own_rows * outputs, threads * run));
    const Operands& loads = task.operands;
    const int operands = passes * (run * loads.by_element + 4 * loads.by_row + 1) + run * loads.by_column;
    const auto messages = static_cast<int>(ceil_div(own_rows * weight_rows / 4, threads)) * (splits - 1);
    const int finishing =
        acc - m_tiles * round_n_tiles * 4 + operands + std::max(kPerMessage * messages, 3 * run) + kFinishing;
    if (finishing > registers_with(warps)) continue;

    Resources used{.rounds = rounds, .shared_bytes = std::max(ring_bytes, staged_bytes), .by_registers = 1};
    // The compiler starts the products of many runs before it scales any, as far as it finds registers.
    const int unscaled = task.block > 0 ? std::min(acc * step_bytes / teams / run_bytes(), kLight) : 0;
    used.loads_early = rounds == 1 && multiplying + unscaled + operands <= (warps == 4 ? kHeavy : kLight);
    const int needed = std::max(
        {multiplying + (used.loads_early ? unscaled + operands + kMargin / 2 : kMargin), finishing + kMargin, kLeast});
    // More than four warps to a scheduler gain nothing, and few rows gain more from registers than from a third block.
    const int most_blocks = needed > kLight && warps == 4 ? 2 : 16 / warps;
    while (used.by_registers < most_blocks && registers_with(warps * (used.by_registers + 1)) >= needed)
      ++used.by_registers;
    used.capacity =
        std::min<int64_t>(used.by_registers, task.native.shared_per_multiprocessor / (used.shared_bytes + 1024));
    return used;
  }
  return {};
}

// The constants were fitted to about a thousand timings on an H200.
MmaTiles::Block MmaTiles::block_cycles(const Resources& used) const {
  constexpr double kIssueToScale = 20;    // Of an `mma`'s results.
  constexpr double kIssueToExpand = 1.3;  // Of 16 weight rows, for each byte of x.
  constexpr double kIssueToCopy = 5;      // Of kCopyBytes: one instruction from each scheduler.
  constexpr double kCopyBytes = 2048;
  constexpr double kL2Rate = 70;  // Steps of half a line get half of it.
  constexpr double kSlowestIntegerMma = 4;
  constexpr double kSlowestMma = 8;
  constexpr double kExposed = 0.2;  // Of a warp's issuing and reading, in each step.
  constexpr double kBarrierLatency = 30;
  constexpr double kLoadLatency = 225;
  constexpr double kLaunchLatency = 4500;
  constexpr double kRoundLatency = 280;
  constexpr double kMessageLatency = 670;
  constexpr double kMessageLatencyEach = 160;  // Of the splits.
  // Accumulators that a multiprocessor stages, finishes and posts in a cycle.
  constexpr double kStaged = 23;
  constexpr double kFinished = 8;
  constexpr double kPosted = 3;

  const double true_rows = static_cast<double>(task.rows * task.products) / row_tiles;
  const double share = 1.0 * step_bytes / teams;
  const double mmas = m_tiles * n_tiles * share / kMmaBytes;  // A warp's, in a step.
  const double tensor =
      warps * mmas * std::min(task.native.mma_cycles, task.is_integer ? kSlowestIntegerMma : kSlowestMma);
  const double scaling = task.block > 0 ? mmas * kMmaBytes / run_bytes() * kIssueToScale : 0;
  const double expanding = task.is_packed ? m_tiles * share * kIssueToExpand : 0;
  const double issue =
      1.0 * warps / kSchedulers * (mmas + scaling + expanding) + stage_bytes() / kCopyBytes * kIssueToCopy;
  const double shared = (warps * share * (m_tiles * 16.0 / task.packing + n_tiles * 8) + stage_bytes()) / kSharedRate;
  const double l2 = (true_rows + 1.0 * weight_rows / task.packing) * std::max(step_bytes, kRowBytes) / kL2Rate;
  const double step = slowest({tensor, issue, shared, l2});
  const double epilogue = rows * weight_rows * teams / kStaged + true_rows * outputs / splits / kFinished +
                          (splits > 1 ? true_rows * weight_rows / kPosted : 0);
  const double step_waits =
      kBarrierLatency + kExposed * (issue + shared) / warps + (steps > stages ? kLoadLatency / (stages - 1) : 0);
  const double waits = kLaunchLatency + (used.loads_early ? 0 : kRoundLatency * used.rounds) +
                       (splits > 1 ? kMessageLatency + kMessageLatencyEach * splits : 0);
  const double busy = steps * step + epilogue;
  return {busy, busy + steps * step_waits + waits};
}

double MmaTiles::cycles(const Resources& used) const {
  constexpr double kMemoryRate = 13;
  constexpr double kMemoryLatency = 600;
  constexpr int kFewRowTiles = 4;  // With more, most blocks find their weights in L2.
  const auto [busy, alone] = block_cycles(used);
  const double weight_bytes =
      1.0 * task.products * column_tiles * weight_rows * splits * steps * step_bytes / task.packing;
  const int64_t waves = ceil_div(blocks_each(), used.capacity);
  // A ring must also hold enough to keep memory busy.
  const double trips =
      row_tiles > kFewRowTiles * task.products ? 0 : waves * (steps > stages ? steps / (stages - 1.0) : 1);
  const double computing = slowest({blocks_each() * busy, waves * alone});
  const double loading = slowest({weight_bytes / kMemoryRate / task.multiprocessors, trips * kMemoryLatency});
  return std::sqrt(computing * computing + loading * loading);
}

bool MmaTiles::would_crowd(const Resources& used) const {
  constexpr double kLongCycles = 7000;
  return blocks_each() < used.capacity && block_cycles(used).busy > kLongCycles;
}

}  // namespace tachy::cuda
