// The noise levels at which FLUX takes its steps: even ones from 1 down, shifted towards the noisy end.
#pragma once

#include <optional>
#include <vector>

#include "io/json.h"

namespace tachy::flux {

struct Schedule {
  // A straight line through two points.
  struct Line {
    double x0, y0, x1, y1;

    [[nodiscard]] double at(double x) const { return y0 + (y1 - y0) * (x - x0) / (x1 - x0); }
  };

  std::optional<double> fixed_shift;
  Line log_shift{256, 0.5, 4096, 1.15};  // Otherwise, by the image's tokens.
  bool is_fitted = false;                // Whether FLUX.2's fit to tokens and steps takes that line's place.
};

// From the config of diffusers' FlowMatchEulerDiscreteScheduler.
Schedule read_schedule(const io::Json& file);

// One for each step.
std::vector<float> noise_levels(const Schedule& schedule, int64_t steps, int64_t tokens);

}  // namespace tachy::flux
