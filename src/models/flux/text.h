// What FLUX sees of a prompt. FLUX.1 has T5's rows and CLIP's pooled one, and FLUX.2 the rows of three layers of a
// language model: Qwen3 for klein, and Mistral for dev.
#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "models/flux/clip.h"
#include "models/flux/t5.h"
#include "nn/transformer/qwen3.h"

namespace tachy::flux {

enum class Family : uint8_t { flux1, klein, flux2_dev };

struct TextConfig {
  Family family{};
  int64_t rows = 0;     // To which a prompt is cut or padded.
  nn::ClipConfig clip;  // FLUX.1's two encoders.
  T5Config t5;
  nn::Qwen3Config language;  // FLUX.2's, up to the last layer that is read. Mistral has no norms of its heads.

  [[nodiscard]] int64_t width() const;
  // 0 for FLUX.2.
  [[nodiscard]] int64_t pooled_width() const;
};

// Of a folder that diffusers saved.
TextConfig read_text_config(const std::filesystem::path& folder, Family family);
// CLIP-L with T5-XXL, Qwen3-4B, or Mistral Small 24B.
TextConfig published_text(Family family);

// The encoders' weights are named "text_encoder.NAME" and "text_encoder_2.NAME". Some are stored under several names,
// and this gives the one by which they are asked for. Any other name stays as it is.
std::string usual_text_name(const std::string& name);
// T5 may store its token table under either name, or both.
inline const std::map<std::string, std::string> kTextTies{
    {"text_encoder_2.shared.weight", "text_encoder_2.encoder.embed_tokens.weight"}};
// Whether a usual name is that of an encoder's tensor which nothing reads.
bool is_unused_text(const TextConfig& config, const std::string& name);

struct Prompt {
  Value rows;    // [1, rows, width]
  Value pooled;  // [1, 1, pooled_width], and no value for FLUX.2.
};

// The i32 inputs that `encode_prompt` adds to the current entry point.
inline constexpr auto kTokens = "tokens";             // [1, rows]
inline constexpr auto kTokenCount = "token_count";    // [1], for FLUX.2: those before any padding on the right.
inline constexpr auto kLeftPadding = "left_padding";  // [1], for FLUX.2 dev: how many of those are padding too.
inline constexpr auto kClipTokens = "clip_tokens";    // [1, clip.rows], for FLUX.1.
inline constexpr auto kPooledRow = "pooled_row";      // [1, 1], likewise.

Prompt encode_prompt(Graph& graph, nn::WeightSource& source, const TextConfig& config);

}  // namespace tachy::flux
