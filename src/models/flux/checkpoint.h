#pragma once

#include <filesystem>
#include <memory>

#include "engine/checkpoint.h"
#include "models/flux/config.h"

namespace tachy::flux {

// A folder that diffusers saved. Throws unless it holds exactly the model's tensors.
std::unique_ptr<Checkpoint> read_checkpoint(const std::filesystem::path& folder, const Config& config);

}  // namespace tachy::flux
