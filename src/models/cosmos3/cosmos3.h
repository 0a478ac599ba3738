// Cosmos3-Edge's inverse dynamics. A text tower reads the caption once, and a generation tower, which attends to that
// one's keys and values, takes the video's latents and the noisy actions at every step.
#pragma once

#include "graph/ops.h"
#include "models/cosmos3/config.h"
#include "nn/weights.h"

namespace tachy::cosmos3 {

// Each way, a token of video is so many latents.
inline constexpr int64_t kPatch = 2;

struct Caption {
  Value tokens;     // Both i32 [1, rows, 1], with a length.
  Value positions;  // From 0 on.
  Value first;      // An i32 input [1] that holds 0.
};

// What each layer of the generation tower sees of it.
std::vector<KeyValues> read_caption(const Caption& caption, nn::WeightSource& source, const Config& config);

// Pixels [frames, height, width, 3] to tokens [1, rows, width], of the top left `down` by `across` latents.
Value embed_video(Value pixels, int64_t down, int64_t across, nn::WeightSource& source, const Config& config);

// The time, row and column of each of those tokens, and then of each action, after a caption of so many tokens.
std::vector<float> positions(int64_t frames, int64_t down, int64_t across, double fps, int64_t tokens,
                             const Config& config);

struct Conditions {
  std::vector<KeyValues> caption;
  Value video;
  Value positions;  // [1, rows of video and actions, 3]
  Domain domain;
};

// Of the actions [1, frames - 1, the domain's width], at a time from 1 to 0.
Value velocity(Value actions, float time, const Conditions& given, nn::WeightSource& source, const Config& config);

// The encoder of Wan 2.2's autoencoder.
// Pixels [1 + 4n, height, width, 3] to normalised latents [1 + n, height / 16, width / 16, channels].
Value encode(Value pixels, const nn::Weights& vae, const EncoderConfig& config);

}  // namespace tachy::cosmos3
