// SmolVLA: cameras, text and state through the first layers of SmolVLM, then flow matching with a narrower expert. The
// expert's layers take turns: one attends to the prefix and the earlier actions, and the next to the prefix alone.
#pragma once

#include <optional>

#include "nn/transformer/siglip.h"
#include "tasks/policy/action_model.h"

namespace tachy::smolvla {

struct Stack {
  int64_t width = 0;
  int64_t hidden = 0;  // Of the MLP.
  int64_t depth = 0;
};

// With `add_image_special_tokens`, each image stands between [fake, global] and [fake].
struct ImageMarks {
  int32_t fake = 0;
  int32_t global = 0;
  // An absent camera's place is masked, but its marks are not. So many of the `slots` keep them when they are absent.
  int64_t empty_cameras = 0;
  int64_t slots = 0;
};

// The defaults are the published model's.
struct Config {
  nn::SiglipConfig vision{.width = 768, .hidden = 3072, .depth = 12, .heads = 12, .patch = 16, .table_side = 32};
  int64_t shuffle = 4;  // A square of patches of this side becomes one token.
  Stack language{960, 2560, 16};
  Stack expert{720, 2048, 16};  // With fewer layers, it reads every second, third or so of the language model's.
  int64_t vocabulary = 49280;

  // Of the language model and the expert.
  int64_t heads = 15;
  int64_t kv_heads = 5;
  int64_t head_dim = 64;
  float epsilon = 1e-5F;

  // The expert attends to its own tokens beside every so many of the language model's layers; with 0, beside none.
  int64_t self_attention_period = 2;
  double min_period = 4e-3;
  double max_period = 4.0;
  std::optional<ImageMarks> marks;
};

// Adds an entry point, which has the inputs "pixels", "frames", "tokens", "token_count", "state", "noise", "previous"
// and "weights".
void add_act(Graph& graph, const std::string& entry, nn::WeightSource& weights, const Config& config,
             const PolicySettings& settings, const EntryBounds& bounds);

}  // namespace tachy::smolvla
