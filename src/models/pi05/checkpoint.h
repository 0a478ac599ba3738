#pragma once

#include <filesystem>
#include <memory>

#include "engine/checkpoint.h"
#include "models/pi05/pi05.h"

namespace tachy::pi05 {

// For weights that come without a description: their variant and padded widths, and the defaults otherwise.
Config config_from_weights(const std::filesystem::path& file);

// Sets the config's widths, depths and vocabulary from the tensors. Throws unless they are exactly the model's.
std::unique_ptr<Checkpoint> read_checkpoint(const std::filesystem::path& file, Config& config);

}  // namespace tachy::pi05
