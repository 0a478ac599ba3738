// Diffusion Policy's U-Net: convolutions along the horizon, whose blocks are conditioned by FiLM.
#pragma once

#include <vector>

#include "nn/weights.h"

namespace tachy::diffusion {

// The defaults are LeRobot's.
struct UnetConfig {
  static constexpr int64_t kFinalGroups = 8;  // Of the last norm, whatever `groups` is.

  int64_t horizon = 64;
  std::vector<int64_t> widths{512, 1024, 2048};
  int64_t kernel = 5;
  int64_t groups = 8;
  int64_t time_width = 128;
  bool film_scales = true;  // Or else it only shifts.

  // The rows of zeros after each sample of a batch, which keep the filters from reaching into the next one.
  [[nodiscard]] int64_t margin(int64_t batch) const;
};

// What the blocks are conditioned on at each of the timesteps, [batch, timesteps, any width], for `observed` [batch, 1,
// any width]. No sample enters it, so one matmul makes the FiLM of every block and step.
Value unet_conditions(Value observed, const std::vector<int64_t>& timesteps, const nn::Weights& w, const UnetConfig& c);

// The network's output for x [batch, horizon + margin, at least `action_width`] at one of those timesteps. It has x's
// shape, and in both the margin and any further columns are zero.
Value unet(Value x, int64_t action_width, Value conditions, int64_t step, const nn::Weights& w, const UnetConfig& c);

}  // namespace tachy::diffusion
