// Matting: an image in, and the same image with its background made transparent out.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "engine/model.h"

namespace tachy::matting {

// The size that an image is scaled to for the network.
struct Resolution {
  int64_t width = 0;  // Both are 0 if the network takes each image near its own size.
  int64_t height = 0;
  std::string reason;  // Such as "as BiRefNet_HR was trained".
};

// All that a family supplies.
struct Network {
  // From an image [height, width, 3] of levels up to 255 to its alpha [height, width], from 0 to 1.
  std::function<Value(Value levels, nn::WeightSource& weights)> alpha;
  Resolution resolution;
  std::string description;
  std::shared_ptr<nn::WeightSource> weights;
};

// Both sides of a resolution are multiples of this.
inline constexpr int64_t kSideUnit = 32;
// What --resolution says, if it is given.
std::optional<Resolution> given_resolution(const Options& options);

std::unique_ptr<Model> make_model(Network network, const Options& options);

extern const Task kTask;

}  // namespace tachy::matting
