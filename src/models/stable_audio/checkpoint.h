#pragma once

#include <memory>

#include "engine/checkpoint.h"
#include "models/stable_audio/config.h"

namespace tachy::stable_audio {

// The tensors of either layout, under diffusers' names. It completes the config with what only they can say, and throws
// unless they are exactly the model's.
std::unique_ptr<Checkpoint> read_checkpoint(const std::filesystem::path& folder, Config& config);

}  // namespace tachy::stable_audio
