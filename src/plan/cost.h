// What a step must do at the least, counting every row up to its bound.
#pragma once

#include <string>

#include "plan/plan.h"

namespace tachy {

struct Cost {
  double flops = 0;  // Of matmuls and attention.
  double bytes = 0;  // Each element read or written, once.
  DType operands = DType::f32;
};

// The most that a GPU moves and computes in a second.
struct Peaks {
  double gigabytes = 0;  // Of memory traffic.
  double f32_teraflops = 0;
  double bf16_teraflops = 0;
  double fp8_teraflops = 0;
  double int8_teraops = 0;
};

// A causal attention sees its whole window, or at most so many `positions`.
Cost cost(const Step& step, int64_t positions = INT64_MAX);
// Its kind and shapes, as "matmul 10x1024 -> 2048+256+256".
std::string describe(const Step& step);
// The time that the cost takes at those peaks.
double floor_ms(const Cost& cost, const Peaks& peaks);

}  // namespace tachy
