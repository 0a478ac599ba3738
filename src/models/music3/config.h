// The sizes of MiniMax Music 3, and the numbers that its pipeline fixes.
#pragma once

#include <filesystem>
#include <vector>

#include "nn/transformer/qwen3.h"

namespace tachy::music3 {

// The language model's tokens.
inline constexpr int32_t kUnconditioned = 151'654;  // Stands for each token of the prompt in the second of a pair.
inline constexpr int32_t kAudioEnd = 151'670;
inline constexpr int32_t kFirstCode = 151'675;
inline constexpr int32_t kSemanticCodes = 16'384;

inline constexpr int64_t kMostTokens = 5000;
inline constexpr int64_t kMostFrames = 9000;

// The flow model works on windows of frames, each of which starts halfway through the last.
inline constexpr int64_t kWindowFrames = 200;
inline constexpr int64_t kHopFrames = 100;
inline constexpr int64_t kHopLatents = 344;

struct DepthConfig {
  int64_t layers = 4;
  int64_t heads = 16;
  int64_t hidden = 6144;
  int64_t codebooks = 8;  // The semantic one, and the residual ones.
  int64_t codes = 1024;   // Of each residual one.
  int64_t positions = 16;
};

struct FlowConfig {
  int64_t channels = 128;
  int64_t condition = 2048;
  int64_t layers = 36;
  int64_t heads = 32;
  int64_t head_dim = 64;
  int64_t hidden = 8192;
  int64_t rotated = 32;  // Of a head's columns.
  int64_t time_features = 256;
  float shift = 1;
};

struct VocoderConfig {
  int64_t input = 1024;
  int64_t width = 1536;
  std::vector<int64_t> strides{8, 8, 4, 2};
  int64_t sample_rate = 44'100;
};

// So many samples a second, of which a row stands for `hop`.
struct Rate {
  int64_t samples = 0;
  int64_t hop = 0;
};

// By default, the published model.
struct Config {
  nn::Qwen3Config language{.vocabulary = 200'000,
                           .layers = 36,
                           .width = 4096,
                           .heads = 32,
                           .kv_heads = 8,
                           .head_dim = 128,
                           .hidden = 12'288};
  DepthConfig depth;
  FlowConfig flow;
  VocoderConfig vocoder;
  Rate frames{24'000, 960};
  Rate latents{44'100, 512};

  [[nodiscard]] double frame_rate() const { return static_cast<double>(frames.samples) / frames.hop; }
  // Of a window of so many frames.
  [[nodiscard]] int64_t latent_count(int64_t count) const;
};

// Of a folder that diffusers saved. Throws, naming it, for anything that would make the model compute otherwise.
Config read_config(const std::filesystem::path& folder);

}  // namespace tachy::music3
