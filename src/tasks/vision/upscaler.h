// Upscalers: an image in, a larger one out.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "engine/model.h"

namespace tachy {

// All that a family of them supplies.
struct UpscaleNetwork {
  // From an image [height, width, 3] with values from 0 to 1, to one `scale` times as large.
  std::function<Value(Value image, nn::WeightSource& weights)> upscale;
  int64_t scale = 1;
  bool unshuffles = false;  // Then the sides must be multiples of four.
  std::string description;
  std::shared_ptr<nn::WeightSource> weights;
};

std::unique_ptr<Model> make_upscaler(UpscaleNetwork network, const Options& options);

namespace upscaling {
extern const Task kTask;
}

}  // namespace tachy
