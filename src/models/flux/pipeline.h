// FLUX in its own terms: token ids, noise and its levels in, an image out.
#pragma once

#include <vector>

#include "models/flux/config.h"
#include "models/flux/prompt.h"
#include "nn/weights.h"
#include "tasks/image/generator.h"

namespace tachy::flux {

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
};

// All that a graph is compiled for. The weights and the config must outlive it.
struct Pipeline {
  // After these, there is a decoder for each size of tile.
  enum Entry : size_t { kText, kModulate, kStep, kUnpack };

  nn::WeightSource& weights;
  const Config& config;
  ImageSize size;
  int64_t tile = 0;  // See `ImageTiles`.

  [[nodiscard]] Graph graph() const;
  [[nodiscard]] Blueprint blueprint() const;
  // The runner has loaded that.
  io::Image draw(const Drawing& drawing, Runner& runner) const;
};

}  // namespace tachy::flux
