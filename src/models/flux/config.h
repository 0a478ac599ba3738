// The sizes of FLUX.1 and FLUX.2.
#pragma once

#include <filesystem>
#include <vector>

#include "models/flux/schedule.h"
#include "models/flux/text.h"

namespace tachy::flux {

// A latent stands for so many pixels each way, and a token for 2×2 latents.
inline constexpr int64_t kLatentPixels = 8;
inline constexpr int64_t kTokenPixels = 2 * kLatentPixels;

struct TransformerConfig {
  Family family{};
  int64_t double_blocks = 0;
  int64_t single_blocks = 0;
  int64_t heads = 0;
  int64_t head_dim = 128;
  int64_t hidden = 0;         // Of an MLP.
  int64_t token_width = 0;    // Four times a latent's channels.
  std::vector<int64_t> axes;  // The columns of a head that turn with each coordinate of a position.
  float theta = 0;
  float epsilon = 1e-6F;
  bool embeds_guidance = false;

  [[nodiscard]] int64_t width() const { return heads * head_dim; }
  [[nodiscard]] bool is_flux2() const { return family != Family::flux1; }
};

struct DecoderConfig {
  std::vector<int64_t> widths{512, 512, 256, 128};  // Of its stages, from the latents on.
  int64_t blocks = 3;                               // In each stage.
  int64_t groups = 32;
  bool attends = true;
  bool mixes_latents = false;  // With a 1×1 convolution, first of all.
  // FLUX.1's tokens are latents less `shift`, times `scale`. FLUX.2's went through a batch norm with this `epsilon`.
  float scale = 0.3611F;
  float shift = 0.1159F;
  float epsilon = 1e-4F;
};

// Only FLUX.2 edits, and has a use for it. The rest of its settings are the decoder's.
struct EncoderConfig {
  std::vector<int64_t> widths{128, 256, 512, 512};  // Of its stages, from the pixels on.
  bool mixes_latents = true;                        // With a 1×1 convolution, last of all.
};

struct Config {
  TransformerConfig transformer;
  TextConfig text;
  EncoderConfig encoder;
  DecoderConfig decoder;
  Schedule schedule;
  // Whether guidance takes a second pass, without the prompt, as in klein base.
  bool contrasts = false;
  int64_t usual_steps = 4;
  double usual_guidance = 1;
};

// Of a diffusers folder. Throws, naming it, for whatever is neither FLUX.1's architecture nor FLUX.2's.
Config read_config(const std::filesystem::path& folder);
// FLUX.1 dev, klein 4B, or FLUX.2 dev.
Config published(Family family);

}  // namespace tachy::flux
