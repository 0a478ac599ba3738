// MiniMax H3's sizes and settings. The defaults are the published model's.
#pragma once

#include <filesystem>
#include <vector>

#include "nn/transformer/qwen3_vl.h"

namespace tachy::h3 {

inline constexpr int64_t kFps = 24;
inline constexpr int64_t kAudioLatentsPerSecond = 40;
inline constexpr int64_t kTextLayers = 50;  // Qwen3-VL is read after so many.

// A latent stands for 16×16 pixels of 4 frames, and a row of the transformer for 2×2 latents.
inline constexpr int64_t kLatentPixels = 16;
inline constexpr int64_t kLatentFrames = 4;
inline constexpr int64_t kPatch = 2;
inline constexpr int64_t kRowPixels = kPatch * kLatentPixels;
// A clip of 17 frames has 5 latent frames, since its first stands for a single frame. A video is whole clips and the
// start of another, its tail.
inline constexpr int64_t kClipFrames = 17;
inline constexpr int64_t kClipLatents = 5;
inline constexpr int64_t kTailFrames = 5;
inline constexpr int64_t kTailLatents = 2;

struct TransformerConfig {
  int64_t layers = 50;
  int64_t refiner_layers = 2;
  int64_t width = 5376;
  int64_t heads = 56;
  int64_t head_dim = 128;
  int64_t hidden = 14336;
  int64_t time_hidden = 5376;
  int64_t time_width = 2688;
  int64_t axis_pairs = 16;  // Of each head, so many pairs turn with each of time, row and column.
  float theta = 10'000;
  float epsilon = 1e-5F;
  float head_epsilon = 1e-5F;
  float final_epsilon = 1e-5F;
};

// The transformer works on (latents - mean) / deviation.
struct Statistics {
  std::vector<float> mean;
  std::vector<float> deviation;

  [[nodiscard]] int64_t channels() const { return std::ssize(mean); }
};

struct EncoderConfig {
  Shape widths{128, 256, 256, 512, 512, 1024};
  Shape strides{2, 2, 2, 2, 1, 1};
  Shape time_strides{1, 2, 2, 1, 1, 1};
  int64_t layers = 2;
  int64_t groups = 32;
  float epsilon = 1e-6F;
};

struct DecoderConfig {
  int64_t layers = 36;
  int64_t heads = 32;
  int64_t head_dim = 64;
  int64_t registers = 4;
  int64_t widening = 4;  // Of the MLP.
  int64_t axis_pairs = 8;
  float theta = 100;
  float epsilon = 1e-5F;

  [[nodiscard]] int64_t width() const { return heads * head_dim; }
};

struct VocoderConfig {
  int64_t input_width = 2048;
  int64_t width = 1024;
  Shape rates{5, 5, 2, 2, 2, 2, 2};
  Shape upsampling_taps{9, 9, 4, 4, 4, 4, 4};
  Shape block_taps{3, 7, 11};
  std::vector<Shape> dilations{{1, 3, 5}, {1, 3, 5}, {1, 3, 5}};

  [[nodiscard]] int64_t sample_rate() const { return element_count(rates) * kAudioLatentsPerSecond; }
};

struct Config {
  nn::Qwen3VlConfig text{.vision = {27, 16, 72},
                         .vision_hidden = 4304,
                         .deepstack = {8, 16, 24},
                         .text = {kTextLayers, 64, 128},
                         .width = 5120,
                         .hidden = 25600};
  nn::Qwen3VlProcessor processor;
  TransformerConfig transformer;
  EncoderConfig encoder;
  DecoderConfig decoder;
  VocoderConfig vocoder;
  Statistics video{std::vector<float>(24), std::vector<float>(24, 1)};
  Statistics audio{std::vector<float>(32), std::vector<float>(32, 1)};
  float video_shift = 12;
  float audio_shift = 3;
  int64_t short_edge = 768;  // These two of a video whose size is not given.
  int64_t most_pixels = 768 * 1344;

  [[nodiscard]] int64_t video_row_width() const { return video.channels() * kPatch * kPatch; }
};

// A modular pipeline has this file, and the published one has model_index.json too.
std::filesystem::path index_file(const std::filesystem::path& folder);
// Throws, naming it, for any setting that is not implemented.
Config read_config(const std::filesystem::path& folder);

}  // namespace tachy::h3
