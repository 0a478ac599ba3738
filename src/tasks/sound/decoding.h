// From latents on the host to a waveform, a piece at a time.
#pragma once

#include <span>
#include <vector>

#include "engine/runner.h"
#include "nn/audio/pieces.h"

namespace tachy::sound {

// The entry point takes "latents" [1, pieces.size(), width], and gives "audio" [pieces.size(), samples * channels]: a
// long row for each latent. Returns such a row for each row of `latents`. A tour decodes only the first piece.
std::vector<float> decode_in_pieces(Runner& runner, size_t entry, std::span<const float> latents,
                                    const nn::Pieces& pieces, bool is_tour);

}  // namespace tachy::sound
