#pragma once

#include "models/moss_sound/config.h"
#include "nn/audio/pieces.h"

namespace tachy::moss_sound {

// The entry points, for one prompt or for a guided pair whose second is the negative one.
enum Entry : uint8_t {
  // "tokens" [prompts, kTextRows], "is_token" as floats, and "zeros" [prompts]. It keeps each layer's keys and values.
  kReadText,
  // "latents" [1, rows, width], the "timestep" embedding, and "factors": the guidance and the step. Gives "latents".
  kStep,
  // As `sound::decode_in_pieces` expects.
  kDecode,
};

nn::Pieces decoder_pieces(const Config& c);
void write_network(Graph& graph, nn::WeightSource& weights, const Config& c, int64_t prompts);

}  // namespace tachy::moss_sound
