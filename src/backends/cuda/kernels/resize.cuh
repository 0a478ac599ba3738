// Frames of any size to images of one size; `Resize` in plan/plan.h has the contract. A thread makes one pixel.
//
// Pointers: pixels, frames, images. Block row y takes frame y. kSides, 1 or 2, share the padding of an axis.
#pragma once

#include "common.cuh"

namespace tachy::device {

struct Taps {
  int low;
  int high;
  float weight;  // Of `high`.
};

TACHY_DEVICE Taps taps(int index, int from, int to) {
  const float ratio = static_cast<float>(from) / static_cast<float>(to);
  const float at = fmaxf(fmaf(ratio, static_cast<float>(index) + 0.5F, -0.5F), 0);
  const int low = min(static_cast<int>(at), from - 1);
  return {low, min(low + 1, from - 1), at - static_cast<float>(low)};
}

template <class C>
TACHY_DEVICE void resize(const Args& args) {
  let_next_start(args);
  wait_for_previous(args);
  const int pixel = blockIdx.x * C::kThreads + threadIdx.x;
  if (pixel >= C::kHeight * C::kWidth) return;
  const int* frame = pointer<const int>(args, 1) + blockIdx.y * 5;
  const int height = frame[1];
  const int width = frame[2];
  const int y = pixel / C::kWidth - (C::kHeight - frame[3]) / C::kSides;
  const int x = pixel % C::kWidth - (C::kWidth - frame[4]) / C::kSides;

  float colour[3] = {C::kBorder, C::kBorder, C::kBorder};
  if (y >= 0 && y < frame[3] && x >= 0 && x < frame[4]) {
    const Taps down = taps(y, height, frame[3]);
    const Taps across = taps(x, width, frame[4]);
    TACHY_UNROLL for (int channel = 0; channel < 3; ++channel) {
      const auto blend_row = [&](int row) {
        const u8* from = pointer<const u8>(args, 0) + frame[0] + i64{row} * width * 3 + channel;
        return widen(from[across.low * 3]) / 255 * (1 - across.weight) +
               widen(from[across.high * 3]) / 255 * across.weight;
      };
      colour[channel] = blend_row(down.low) * (1 - down.weight) + blend_row(down.high) * down.weight;
    }
  }
  float* to = pointer<float>(args, 2) + (i64{blockIdx.y} * C::kHeight * C::kWidth + pixel) * 3;
  TACHY_UNROLL for (int channel = 0; channel < 3; ++channel) to[channel] = colour[channel];
}

}  // namespace tachy::device
