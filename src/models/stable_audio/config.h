// What a Stable Audio 3 checkpoint says of itself. The defaults are those of medium in diffusers' layout.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "models/stable_audio/schedule.h"
#include "models/stable_audio/t5gemma.h"

namespace tachy::stable_audio {

// Each layout is run as its own library runs it, and the two differ in more than their names.
enum class Layout : uint8_t { diffusers, stability };

// What the transformer's layers and the decoder's have in common.
struct LayerConfig {
  int64_t width = 1536;
  int64_t head_dim = 64;
  int64_t turned = 32;  // The columns of a head that the rotary embedding turns.
  int64_t hidden = 0;
  bool is_differential = true;
  Layout layout{};  // It orders the rows of `to_qkv`.
};

struct TransformerConfig {
  LayerConfig layer{.hidden = 6144};
  int64_t layers = 24;
  int64_t channels = 256;  // Of a latent.
  int64_t memory_tokens = 64;
  int64_t time_features = 256;
  float epsilon = 1e-6F;
  float head_epsilon = 1e-6F;
  bool inpaints = false;  // Whether each layer is told what audio to keep. Here that is always none.
};

struct DecoderConfig {
  LayerConfig layer{.hidden = 4608};
  int64_t layers = 12;
  int64_t sine_layers = 7;  // The last ones, whose MLP's gate is a sine.
  int64_t stride = 16;      // Patches for each latent.
  int64_t patch = 256;      // Samples.
  int64_t channels = 2;
  int64_t window = 1;  // A row sees so many latents' rows each way,
  int64_t chunk = 0;   // or, if this is set, those of its own chunk of so many latents.
  int64_t taps = 1;    // Of the last convolution.
  bool stores_frequencies = false;
  float latent_noise = 0;  // Standard deviations of what is added to the latents, and to the patches' first rows.
  float token_noise = 0;

  [[nodiscard]] int64_t latent_samples() const { return stride * patch; }
  [[nodiscard]] int64_t reach() const { return window * (stride + 1); }  // In rows.
  // How many latents to each side a sample depends on, at most.
  [[nodiscard]] int64_t context() const { return chunk > 0 ? 2 * chunk : layers * window + taps / 2; }
};

struct DurationConfig {
  int64_t features = 256;
  double shortest = 0;
  double longest = 384;
  std::vector<float> frequencies;  // If the checkpoint stores them.
};

struct Config {
  Layout layout{};
  TextConfig text;
  DurationConfig duration;
  TransformerConfig transformer;
  DecoderConfig decoder;
  int64_t sample_rate = 44100;
  Schedule schedule;
  bool is_distilled = true;  // Then each step draws new noise. The base models take Euler's steps.
  int64_t usual_steps = 8;
  double usual_guidance = 1;
  std::filesystem::path tokenizer = "tokenizer";  // In Stability's layout, that folder has the text encoder too.
  int64_t most_latents = INT32_MAX;
  int64_t latent_multiple = 1;
};

inline constexpr auto kStabilityConfig = "model_config.json";

Config read_diffusers_config(const std::filesystem::path& folder);
Config read_stability_config(const std::filesystem::path& folder);

// These serve both readers. Each throws, naming the setting, for what the forward pass cannot do.
// The only number of a list that has one for each level of the autoencoder.
int64_t only_level(const io::Json& list, int64_t lowest, int64_t highest);
// Of a layer whose rotary embedding turns half of a head, but at least `fewest_turned` columns.
void set_heads(LayerConfig& layer, int64_t head_dim, int64_t fewest_turned, const io::Json& setting);
int64_t hidden_width(const io::Json& file, const std::string& key, int64_t width, double usual_ratio);
int64_t count_features(const io::Json& file, const std::string& key);
DurationConfig read_duration(const io::Json& file, double usual_longest);
int64_t count_sine_layers(int64_t setting, int64_t layers);
// Of one part, which must be the one that another part has.
void require_size(const io::Json& size, int64_t expected, std::string_view of);

}  // namespace tachy::stable_audio
