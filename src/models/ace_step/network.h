// ACE-Step 1.5: a diffusion transformer over audio latents, which attends to a style, lyrics and a timbre.
#pragma once

#include <vector>

#include "models/ace_step/config.h"

namespace tachy::ace_step {

// The timbre's one row, the text's and then the lyrics', from i32 `text` [1, rows] and `lyrics` [1, rows, 1], which may
// have a length. Only the text passes through Qwen's layers.
Value encode_conditions(Value text, Value lyrics, const nn::Weights& pipeline, const Config& config);

// What each layer of the transformer reads of those rows. It has no positions for them, so their order is free.
std::vector<KeyValues> project_conditions(Value rows, const nn::Weights& pipeline, const Config& config);

// At `latents` [1, rows, width]. `time` is [1, 1, `nn::kTimestepWidth`].
Value velocity(Value latents, Value time, const std::vector<KeyValues>& conditions, const nn::Weights& pipeline,
               const Config& config);

}  // namespace tachy::ace_step
