// A vendor's attention takes one list of keys. This copies the segments' true rows into one, and pads it with zeros.
//
// Pointers: those of attention.cuh; the keys and the values to write, bf16 [batch, key heads, kAllKeys, kDim]; and the
//           counts of queries and of keys, i32 [batch] each.
#pragma once

#include "attention.cuh"

namespace tachy::device {

template <class C>
TACHY_DEVICE void join_keys(const Args& args) {
  constexpr int kPieces = C::kDim / 8;
  wait_for_previous(args);
  const Head<C> head{args};
  const int i = blockIdx.x * C::kThreads + threadIdx.x;
  if (i >= C::kAllKeys * kPieces) return;
  const int j = i / kPieces;
  const auto piece = [&](const bf16* row) {
    return j < head.keys ? reinterpret_cast<const uint4*>(row)[i % kPieces] : uint4{};
  };
  const i64 at = i64{blockIdx.y} * C::kAllKeys * kPieces + i;
  pointer<uint4>(args, 5)[at] = piece(head.key(j));
  pointer<uint4>(args, 6)[at] = piece(head.value(j));
  if (i == 0 && head.key_head == 0) {
    pointer<int>(args, 7)[head.sequence] = args.rows[0].bound;
    pointer<int>(args, 8)[head.sequence] = head.keys;
  }
}

}  // namespace tachy::device
