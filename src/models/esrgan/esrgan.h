// Real-ESRGAN and its relatives, as spandrel's RRDBNet.
#pragma once

#include <string>
#include <vector>

#include "engine/checkpoint.h"

namespace tachy::esrgan {

// The defaults are RealESRGAN_x4plus's.
struct Config {
  int64_t width = 64;
  int64_t depth = 23;
  int64_t unshuffle = 1;  // The side of the squares of pixels that enter as one.

  // What a checkpoint calls its convolutions. `dense` is a format, of three indices.
  std::string first = "conv_first";
  std::string dense = "body.{}.rdb{}.conv{}";
  std::string trunk = "conv_body";
  std::vector<std::string> doublings{"conv_up1", "conv_up2"};
  std::string large = "conv_hr";
  std::string last = "conv_last";

  [[nodiscard]] int64_t scale() const { return (int64_t{1} << doublings.size()) / unshuffle; }
};

// Checkpoints come without one, so it follows from their tensors. Nothing if those are another model's.
std::optional<Config> find_config(const Checkpoint& weights);

// An image [height, width, 3] from 0 to 1, whose sides are multiples of `unshuffle`, to one `scale` times as large.
Value upscale(Value image, nn::WeightSource& weights, const Config& config);

}  // namespace tachy::esrgan
