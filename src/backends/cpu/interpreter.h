// Evaluates a Program on a piece of a row at a time. Each instruction covers the whole piece, so decoding it costs
// little, and the piece is short enough for its values to stay in cache.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "backends/cpu/memory.h"
#include "plan/plan.h"

namespace tachy::cpu {

// A width near `wanted` for pieces that cut no span, no rotated block and no pair of columns in two.
int64_t piece_width(const Program& program, int64_t wanted);

// Each thread needs its own.
class Interpreter {
 public:
  // `width` comes from `piece_width`.
  Interpreter(const Program& program, const Memory& memory, int64_t width);

  // Runs the piece that starts at column `first`, a multiple of the width. `results` are an epilogue's, for that piece.
  void run(int64_t row, int64_t first, std::span<const float* const> results = {});

 private:
  const float* evaluate(const Program::Instruction& instruction, std::span<const float* const> results, float* out);
  void load(const Program::Load& load, float* out) const;
  void store(const Program::Store& store);
  [[nodiscard]] int64_t row_offset(const View& view) const;

  const Program& program_;
  const Memory& memory_;
  int64_t width_;
  std::vector<float> registers_;      // `width_` for each instruction.
  std::vector<const float*> values_;  // Of each instruction: its register, or a result.

  // The current piece.
  int64_t row_ = 0;
  Shape coordinates_;  // Of that row.
  int64_t first_ = 0;
  int64_t count_ = 0;
};

}  // namespace tachy::cpu
