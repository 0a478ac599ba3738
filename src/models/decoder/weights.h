// A language model's tensors, from the ways in which libraries save them to the names that the decoder asks for.
#pragma once

#include "engine/checkpoint.h"
#include "models/decoder/config.h"

namespace tachy::decoder {

// Of a multimodal model it takes the text decoder. Unties the configuration's head if the files hold one.
std::unique_ptr<Checkpoint> read_weights(const std::filesystem::path& folder, Config& config);

}  // namespace tachy::decoder
