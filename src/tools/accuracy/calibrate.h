// Finds scale rules, static scales, and the fastest mix of a precision and bf16 that keeps a policy's error within a
// limit.
#pragma once

#include "tools/accuracy/trial.h"

namespace tachy::accuracy {

struct CalibrationOptions {
  double max_error = 0.05;
  double percentile = 100;    // Of the observations' largest magnitudes, by nearest rank.
  double margin = 2.5;        // What that is multiplied by. Room costs FP8 little, and a clipped request fails.
  size_t probes = 8;          // The observations on which rules are tried, and matmuls ranked if some must stay wider.
  std::optional<bool> rules;  // Whether to try them. By default, in every precision but fp8.
};

struct Calibrated {
  Calibration calibration;
  Answers answers;
  double error = 0;
  double saving = 0;  // The share that it keeps of what the precision could gain.
};

// The error of the result was measured, on the plan that will serve. Throws if even bf16 is past the limit.
Calibrated calibrate(Trial& trial, const CalibrationOptions& options);

}  // namespace tachy::accuracy
