#pragma once

#include "models/decoder/config.h"
#include "tasks/chat/language_model.h"

namespace tachy::decoder {

extern const tachy::Family kFamily;

// The weights must outlive it.
DecoderGraph decoder_graph(nn::WeightSource& weights, const Config& config, const DecoderOptions& options);

}  // namespace tachy::decoder
