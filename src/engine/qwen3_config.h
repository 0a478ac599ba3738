// The config.json of a Qwen3 that is a part of another model.
#pragma once

#include "io/json.h"
#include "nn/transformer/qwen3.h"

namespace tachy {

// Throws, naming it, for any setting that `nn/transformer/qwen3.h` does not implement.
nn::Qwen3Config read_qwen3_config(const io::Json& json);

// The base of RoPE, in that config or in a like one. Throws if it is scaled or partial.
float plain_rope_theta(const io::Json& json, std::string_view model);

}  // namespace tachy
