// The configuration of FLUX.1's CLIP.
#pragma once

#include "io/json.h"
#include "nn/transformer/clip.h"

namespace tachy::flux {

// From transformers' config.json.
nn::ClipConfig read_clip_config(const io::Json& json);

}  // namespace tachy::flux
