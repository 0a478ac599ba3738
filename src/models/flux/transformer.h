// FLUX's transformer. Its weights are named "transformer.NAME".
#pragma once

#include <map>
#include <string>

#include "models/flux/config.h"
#include "nn/weights.h"

namespace tachy::flux {

// What a step is told besides the prompt's rows. A number enters as `nn::timestep_embedding(1000 * number)`.
struct Conditions {
  Value timesteps;           // [1, steps, nn::kTimestepWidth]
  Value guidance_embedding;  // [1, 1, nn::kTimestepWidth], if the model embeds guidance.
  Value pooled;              // [1, 1, width], for FLUX.1.
};

// Shifts, scales and gates side by side, [1, steps, columns], by the name of the layer that makes them.
using Modulations = std::map<std::string, Value>;

// They see no token, so their weights, a quarter of FLUX.1's, are read once for many steps.
Modulations modulate(const Conditions& given, nn::WeightSource& source, const TransformerConfig& config);

// An image's tokens.
struct Grid {
  int64_t down = 0;
  int64_t across = 0;
};

struct Step {
  Value tokens;             // [1, rows, token_width]: those of each grid in turn.
  std::vector<Grid> grids;  // The image that is drawn, and then FLUX.2's reference images.
  Value text;               // [1, rows, width]
  Modulations modulations;
  Value index;  // i32 [1, 1]: which of their steps this is.
};

// Of the first grid's tokens.
Value velocity(const Step& step, nn::WeightSource& source, const TransformerConfig& config);

}  // namespace tachy::flux
