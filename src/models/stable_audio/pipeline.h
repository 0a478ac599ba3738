// Stable Audio 3 in its own terms: token ids and noise in, a waveform out.
#pragma once

#include <vector>

#include "models/stable_audio/config.h"
#include "nn/audio/pieces.h"
#include "tasks/sound/sound_model.h"

namespace tachy::stable_audio {

// All that a graph is compiled for. The weights and the config must outlive it.
struct Pipeline {
  enum Entry : size_t { kPrompt, kStep, kDecode };

  Pipeline(nn::WeightSource& weights, const Config& config, const SoundRequest& request);

  void write_entries(Graph& graph) const;
  [[nodiscard]] Blueprint blueprint() const;
  // The decoder's input has a row for each latent. After its channels come its patches' noise if the request gave
  // that, or else two seeds, as the host would draw so much too slowly.
  [[nodiscard]] int64_t noise_columns() const;
  [[nodiscard]] nn::Pieces pieces() const;

  nn::WeightSource& weights;
  const Config& config;
  int64_t samples;
  int64_t length;       // In latents, of which
  int64_t real_length;  // so many are not padding,
  int64_t decoded;      // and the samples depend on so many.
  int64_t prompts;      // Two, with guidance.
  bool has_given_noise;
};

// The runner has loaded the pipeline. `tokens` are the prompt's, and `empty_prompt` those of "".
std::vector<float> generate_sound(const Pipeline& pipeline, const std::vector<int32_t>& tokens,
                                  const std::vector<int32_t>& empty_prompt, SoundRequest& request, Runner& runner);

}  // namespace tachy::stable_audio
