// FLUX in its own terms: token ids, noise and its levels in, an image out.
#pragma once

#include <vector>

#include "models/flux/config.h"
#include "models/flux/prompt.h"
#include "nn/weights.h"
#include "tasks/image/generator.h"

namespace tachy::flux {

// Pixels [height, width, 3], from -1 to 1, to the means of FLUX.2's latents.
Value encode(Value pixels, nn::WeightSource& source, const Config& config);

// FLUX.2's latents to tokens, which `unpack` undoes.
Value pack(Value latents, nn::WeightSource& source, const Config& config);

// Tokens [down, across, 4 * channels] to latents [2 * down, 2 * across, channels].
Value unpack(Value tokens, nn::WeightSource& source, const Config& config);

// Latents to pixels [height, width, 3], from about -1 to 1.
Value decode(Value latents, nn::WeightSource& source, const DecoderConfig& config);

static_assert(kTokenPixels == ImageSize::kGrain);

struct Drawing {
  // The prompt. A model that `contrasts` may have a second, which guidance steers away from.
  std::vector<PromptInputs> prompts;
  std::vector<float> levels;  // Of the noise at each step. Each velocity is followed to the next, and the last to 0.
  double guidance = 1;
  std::vector<float> latents;  // [down, across, token_width]
  std::vector<io::Image> references;
};

// All that a graph is compiled for. The weights and the config must outlive it.
struct Pipeline {
  nn::WeightSource& weights;
  const Config& config;
  ImageSize size;
  int64_t tile = 0;  // See `ImageTiles`.
  std::vector<ImageSize> references;
  nn::WeightSource* encoder_weights = nullptr;  // If there are any of those.
  bool low_memory = false;

  // Whether the text encoders can be freed before the rest is loaded. The host then carries the prompt's rows.
  [[nodiscard]] bool has_stages() const { return low_memory || config.text.family == Family::flux2_dev; }
  // The entry point of a denoising step.
  static size_t step_entry(const Runner& runner);

  [[nodiscard]] Graph graph() const;
  [[nodiscard]] Blueprint blueprint() const;
  // The runner has loaded that.
  io::Image draw(const Drawing& drawing, Runner& runner) const;
};

}  // namespace tachy::flux
