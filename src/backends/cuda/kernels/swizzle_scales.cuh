// Copies the block scales of a matmul's input into the tiles of scale_tiles.cuh. A thread makes one word.
//
// Pointers: u8 [rows, kBlocks] with rows kStride apart; kWords words. Padding, the tiles' or the sequence's, is zeros.
#pragma once

#include "common.cuh"
#include "scale_tiles.cuh"

namespace tachy::device {

template <class C>
TACHY_DEVICE void swizzle_scales(const Args& args) {
  wait_for_previous(args);
  const int word = blockIdx.x * C::kThreads + threadIdx.x;
  if (word >= C::kWords) return;
  const ScaleWord place = scale_word(word, C::kBlocks);
  u32 scales = 0;
  if (place.row < count(args.rows[0])) {
    const u8* row = pointer<const u8>(args, 0) + place.row * C::kStride;
    TACHY_UNROLL for (int i = 0; i < 4; ++i) {
      if (place.first_block + i < C::kBlocks) scales |= u32{row[place.first_block + i]} << (8 * i);
    }
  }
  pointer<u32>(args, 1)[word] = scales;
}

}  // namespace tachy::device
