// MOSS-SoundEffect 2: Qwen3 reads the prompt, a Wan transformer along one axis denoises, and a DAC decodes.
#pragma once

#include "engine/checkpoint.h"
#include "nn/audio/snake_decoder.h"
#include "nn/transformer/qwen3.h"

namespace tachy::moss_sound {

// The transformer always attends to so many rows of text.
inline constexpr int64_t kTextRows = 512;

// The defaults are the published model's.
struct Config {
  nn::Qwen3Config text{
      .vocabulary = 151'936, .layers = 28, .width = 2048, .heads = 16, .kv_heads = 8, .head_dim = 128, .hidden = 6144};
  int64_t latent_width = 128;
  int64_t width = 1536;
  int64_t hidden = 8960;
  int64_t heads = 12;
  int64_t layers = 30;
  float epsilon = 1e-6F;
  nn::SnakeDecoder decoder = dac({8, 5, 4, 3, 2}, 2048);
  int64_t sample_rate = 48'000;
  int64_t seconds = 30;  // It always denoises this much.

  [[nodiscard]] int64_t latents() const { return sample_rate * seconds / decoder.hop(); }
  static nn::SnakeDecoder dac(const std::vector<int64_t>& strides, int64_t width);
};

// Under the names that the forward pass asks for.
std::unique_ptr<Checkpoint> read_weights(const std::filesystem::path& folder);
// The decoder has no configuration file, so its sizes follow from its tensors.
Config read_config(const std::filesystem::path& folder, const Checkpoint& weights);

}  // namespace tachy::moss_sound
