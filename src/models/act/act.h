// ACT: a ResNet's features and the state go through a transformer's encoder, and learned queries decode a chunk.
#pragma once

#include <optional>
#include <vector>

#include "nn/spatial/resnet.h"

namespace tachy::act {

// The defaults are LeRobot's.
struct Config {
  nn::ResNet backbone;
  int64_t width = 512;
  int64_t heads = 8;
  int64_t hidden = 3200;  // Of the MLP.
  int64_t encoder_depth = 4;
  int64_t decoder_depth = 1;
  int64_t latent_width = 32;
  bool pre_norm = false;
  bool gelu = false;  // Or else ReLU.
};

struct Inputs {
  int64_t batch = 1;
  std::optional<Value> state;  // Both [batch, 1, width].
  std::optional<Value> environment;
  std::vector<Value> images;  // Runs of cameras of one size: [batch * cameras, height, width, 3].
};

// From normalised inputs to normalised actions [batch, chunk, action_width].
Value predict(Graph& graph, const Inputs& inputs, nn::WeightSource& weights, const Config& c, int64_t chunk,
              int64_t action_width);

}  // namespace tachy::act
