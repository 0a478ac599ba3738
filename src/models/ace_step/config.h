// ACE-Step 1.5's sizes, from a diffusers folder or as published.
#pragma once

#include <filesystem>
#include <vector>

#include "nn/audio/snake_decoder.h"
#include "nn/transformer/qwen3.h"

namespace tachy::ace_step {

inline constexpr int64_t kTextTokens = 256;
inline constexpr int64_t kLyricTokens = 2048;
inline constexpr int64_t kSilentLatents = 15'000;  // The rows of the buffer `silence_latent`.

// What the layers of the transformer, or of the condition encoder, have in common.
struct Layers {
  int64_t width = 2048;
  int64_t hidden = 6144;
  int64_t heads = 16;
  int64_t kv_heads = 8;
  int64_t head_dim = 128;
  int64_t reach = 128;  // Of a sliding window, to each side.
  float theta = 1e6F;
  float epsilon = 1e-6F;
};

// For each layer, whether it has a sliding window.
using Windows = std::vector<bool>;
// The first has one, and every other.
Windows alternating(int64_t layers);

struct Config {
  nn::Qwen3Config text;
  Layers encoder;
  Layers transformer;
  Windows lyric_layers, timbre_layers, transformer_layers;
  int64_t patch = 2;
  int64_t latent_width = 64;
  double scheduler_shift = 1;  // It comes on top of the pipeline's.
  nn::SnakeDecoder decoder;
  int64_t sample_rate = 48'000;

  [[nodiscard]] double latents_per_second() const {
    return static_cast<double>(sample_rate) / static_cast<double>(decoder.hop());
  }
};

Config read_config(const std::filesystem::path& folder);
// XL turbo.
Config published();

}  // namespace tachy::ace_step
