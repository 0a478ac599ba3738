// Depth estimators: an image in, and the depth of each pixel out.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "engine/model.h"

namespace tachy::depth {

// All that a family of them supplies.
struct Network {
  // Both are [height, width].
  struct Maps {
    Value depth;
    Value sky;  // It is negative where there is none.
  };

  // The whole image at the size that the network sees.
  std::function<io::Image(io::Image image)> fit;
  // From that image's levels, u8 [1, height, width, 3].
  std::function<Maps(Value levels, nn::WeightSource& weights)> estimate;
  // The depths are metres for a camera of this focal length, in pixels of that image. Without one, they are relative.
  std::optional<double> focal;
  std::vector<std::string> description;  // As `Model::describe` gives it.
  std::shared_ptr<nn::WeightSource> weights;
};

std::unique_ptr<Model> make_estimator(Network network, const Options& options);

extern const Task kTask;

}  // namespace tachy::depth
