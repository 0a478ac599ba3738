// The host's work on key frames, before and after the encoder.
#pragma once

#include <span>
#include <vector>

#include "models/h3/layout.h"

namespace tachy::h3 {

// The first is stretched to the video's size. A second is scaled to cover that, and cropped about its centre.
void fit_key_frames(std::vector<io::Image>& images, const Sizes& sizes);

// As Qwen3-VL takes them: [images, 3, height, width].
std::vector<float> normalised_planes(const std::vector<io::Image>& images, const nn::Qwen3VlProcessor& processor);

// Where a latent's channel lies among the rows of one frame.
inline int64_t place_in_rows(int64_t y, int64_t x, int64_t channel, int64_t channels, const Sizes& sizes) {
  const int64_t row = y / kPatch * sizes.across() + x / kPatch;
  return ((row * channels + channel) * kPatch + y % kPatch) * kPatch + x % kPatch;
}

// Draws a frame's latents from what `encode_frame` gave. Its `rows` hold noise, of which a little stays.
void draw_key_frame(std::span<const float> moments, const Statistics& statistics, const Sizes& sizes,
                    std::span<float> rows);

}  // namespace tachy::h3
