// Flow matching: from noise at t = 1 to a sample at t = 0.
#pragma once

#include <functional>

#include "graph/ops.h"
#include "nn/weights.h"

namespace tachy::nn {

// Sines, then cosines, of `time` over periods that rise geometrically: [1, width].
Value sinusoidal_embedding(Graph& graph, float time, int64_t width, double min_period, double max_period);

// π0's and SmolVLA's action tokens: `mlp`_out(silu(`mlp`_in([action_in_proj(actions), time]))), as wide as `time`.
Value embed_actions(Value actions, Value time, const Weights& w, const std::string& mlp);

// As diffusers embeds a timestep: cosines, then sines, at frequencies that fall geometrically from 1.
inline constexpr int64_t kTimestepWidth = 256;
std::vector<float> timestep_embedding(float timestep);

// At x and t. A sampler calls it once for each step, in order.
using Velocity = std::function<Value(Value, float)>;

// Follows it in equal Euler steps.
Value euler(Value noise, int64_t steps, const Velocity& velocity);

// Equal steps from `first` towards 0. A `shift` above 1 then crowds them at the noisy end.
std::vector<double> shifted_times(int64_t steps, double first, double shift);
// Follows it from below 1 by UniPC's predictor and corrector of second order, with B(h) = e^h - 1. The last step is
// Euler's.
Value unipc(Value noise, const std::vector<double>& times, const Velocity& velocity);

// Step caching, an approximation: at all but the first and the `computed` steps, the last velocity is used again.
Velocity only_at_steps(std::vector<int64_t> computed, Velocity velocity);

// Draws the sample towards a target, as real-time chunking does.
struct Guidance {
  Value target;
  Value weights;  // Of each row, from 0 to 1. Where it is 0, the velocity keeps its bits.
  float max_gain = 0;

  // Corrects the velocity at `x` by how far the sample that it heads for lies from the target.
  [[nodiscard]] Value steer(Value velocity, Value x, float time) const;
};

}  // namespace tachy::nn
