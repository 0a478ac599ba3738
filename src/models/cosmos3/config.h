// The sizes of Cosmos3-Edge, and the bodies whose actions it knows.
#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <string_view>
#include <vector>

namespace tachy::cosmos3 {

// Of Wan 2.2's encoder. A latent stands for so many pixels each way, and after the first for so many frames.
inline constexpr int64_t kLatentPixels = 16;
inline constexpr int64_t kLatentFrames = 4;

struct EncoderConfig {
  int64_t width = 160;                                   // Of the first stage.
  int64_t blocks = 2;                                    // In each stage.
  std::vector<float> means = std::vector<float>(48, 0);  // Of each channel of a latent.
  std::vector<float> deviations = std::vector<float>(48, 1);
};

// The defaults are the published model's, but for the latents' statistics.
struct Config {
  int64_t depth = 28;
  int64_t width = 2048;
  int64_t hidden = 9216;
  int64_t heads = 16;
  int64_t kv_heads = 8;
  int64_t head_dim = 128;
  int64_t vocabulary = 131'072;
  int64_t domains = 32;
  int64_t action_width = 64;  // With its padding.
  float epsilon = 1e-5F;
  float theta = 1e8F;
  std::array<int64_t, 3> rotary_pairs{24, 20, 20};  // Of a head, for time, rows and columns.
  float base_fps = 24;
  int64_t time_margin = 15'000;  // From the text's last position to the video's first.
  float timestep_scale = 0.001F;
  EncoderConfig encoder;
};

// Of a diffusers folder. Throws, naming it, for whatever is not Edge's architecture.
Config read_config(const std::filesystem::path& folder);

struct Domain {
  std::string_view name;
  int64_t id = 0;
  int64_t width = 0;  // Of an action.

  bool operator==(const Domain&) const = default;
};

// Throws, with all their names, if there is none.
Domain domain_named(std::string_view name);

}  // namespace tachy::cosmos3
