// The transformer: one stack of blocks over a single sequence of key frames, video, sound and text.
#pragma once

#include <array>
#include <span>

#include "models/h3/config.h"

namespace tachy::h3 {

// What a row is. Each has its own modulation in each pass. An image's rows in the text count as video.
enum class Role : uint8_t { video, text, audio, key_frame };
inline constexpr int64_t kRoles = 4;
// The time of each role in one pass, from 0 for noise to 1 for none.
using Times = std::array<float, kRoles>;

// Qwen3-VL's rows [1, rows, its width] as the transformer's.
Value refine_text(Value rows, const nn::Weights& model, const TransformerConfig& c);

// The sequence's parts in their order. The text comes last, as only it has padding.
struct Sequence {
  Value video;  // [1, rows, channels * 4]: the key frames' rows, and then those that are denoised.
  int64_t key_rows = 0;
  Value audio;        // [1, rows, channels]
  Value text;         // From `refine_text`.
  Value positions;    // [1, all rows, 3]
  Value modulations;  // i32 [1, all rows]: pass * kRoles + role.
};

// Both point towards the clean sample. The video's has no rows for key frames.
struct Velocities {
  Value video;
  Value audio;
};
// The modulations depend only on the `schedule`, so they are computed at load, and their weights, which are two fifths
// of the transformer's, do not stay in memory.
Velocities velocities(const Sequence& sequence, std::span<const Times> schedule, const nn::Weights& model,
                      const TransformerConfig& c);

}  // namespace tachy::h3
