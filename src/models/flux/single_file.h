// Checkpoints in one file, as Black Forest Labs and ComfyUI save them: a transformer, and perhaps the other parts too.
#pragma once

#include <filesystem>

#include "io/tensors/quantized_weights.h"
#include "models/flux/config.h"

namespace tachy::flux {

// From the names in its header alone.
bool is_single_file(const std::filesystem::path& path);

// Its tensors as a diffusers folder has them, each named "PART.NAME". FP8 matrices stay codes. A name that is not
// known stays as it is, for `Checkpoint::check_against` to refuse.
io::ModelWeights read_single_file(const std::filesystem::path& file, const TransformerConfig& config);

}  // namespace tachy::flux
