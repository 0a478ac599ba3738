// ACE-Step in its own terms: tokens, noise and its levels in, a waveform out.
#pragma once

#include <span>
#include <vector>

#include "models/ace_step/config.h"
#include "models/ace_step/prompt.h"
#include "nn/audio/pieces.h"

namespace tachy::ace_step {

// All that a graph is compiled for. The weights and the config must outlive it.
struct Pipeline {
  enum Entry : size_t { kConditions, kStep, kDecode };

  nn::WeightSource& weights;
  const Config& config;
  int64_t latents = 0;

  [[nodiscard]] nn::Pieces pieces() const;
  void write_entries(Graph& graph) const;
  [[nodiscard]] Blueprint blueprint() const;

  // The runner has loaded that. Returns the latents, after an Euler step from each level to the next, and then to 0.
  std::vector<float> denoise(Prompt prompt, std::vector<float> noise, std::span<const double> levels,
                             Runner& runner) const;
};

}  // namespace tachy::ace_step
