// Diffusion Policy: a ResNet finds keypoints in the last ticks' images, and a U-Net denoises a horizon of actions.
#pragma once

#include <array>
#include <optional>

#include "models/diffusion/schedule.h"
#include "models/diffusion/unet.h"
#include "nn/spatial/resnet.h"

namespace tachy::diffusion {

using Size = std::array<int64_t, 2>;  // A height and a width.

// The defaults are LeRobot's.
struct Config {
  std::optional<Size> resize;
  std::optional<Size> crop;  // Of the centre, after any resize.
  nn::ResNet backbone;
  int64_t keypoints = 32;
  bool encoder_per_camera = true;
  UnetConfig unet;
  Schedule schedule;
};

struct Inputs {
  Value state;  // Both [batch, ticks, width].
  std::optional<Value> environment;
  std::optional<Value> images;  // [batch * cameras * ticks, height, width, 3]
  Value noise;                  // [batch, `noise_draws` * horizon, action width]
};

// From normalised inputs to normalised actions [batch, chunk, action width], from the latest tick on.
Value sample(const Inputs& inputs, nn::WeightSource& weights, const Config& c, int64_t steps, int64_t chunk);

}  // namespace tachy::diffusion
