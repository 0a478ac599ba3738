// A matrix of `kRows` rows of `kBytes` bytes in shared memory, laid out for cp.async and for tensor cores' operands.
//
// Layout: Panels up to 128 bytes wide lie one after another. Within a panel, a row's pieces of `kUnit` bytes are
//         permuted by an exclusive or with the row's number, so that neighbouring rows put the same piece in different
//         banks. `kUnit` is what four lanes read of a row at once. A tile starts at a multiple of 128.
#pragma once

#include "mma.cuh"

namespace tachy::device {

template <int kRows, int kBytes, int kUnit = 16>
struct SharedTile {
  static constexpr int kWidth = least(kBytes, 128);
  static constexpr int kSize = kRows * kBytes;

  static TACHY_DEVICE u32 offset(u32 row, u32 byte) {
    const u32 turn = row / (128 / kWidth) % (kWidth / kUnit) * kUnit;
    return byte / kWidth * kRows * kWidth + row * kWidth + (byte % kWidth ^ turn);
  }

  // The address so many rows and bytes further on. The rows are a multiple of eight, and the bytes have no bit in
  // common with those that `address` stands for. With constants it costs one instruction at most.
  static TACHY_DEVICE u32 moved(u32 address, int rows, int bytes) {
    return (address ^ bytes % kWidth) + bytes / kWidth * kRows * kWidth + rows * kWidth;
  }

  // Where a copy comes from: a matrix of `rows` rows, at row `top`. Zeros stand for the rows outside it, and for each
  // row's bytes from `bytes` on.
  struct Source {
    const u8* from;
    i64 stride;
    int bytes;
    int top;
    int rows;
  };

  // All `kThreads` threads start copying `kCount` rows to the tile's rows from `first` on, in pieces of `kPiece` bytes.
  // With `kInside` the matrix is known to have them all.
  template <int kCount, int kThreads, Fetch kFetch, int kPiece = 16, bool kInside = false>
  static TACHY_DEVICE void load(u32 tile, int first, const Source& source) {
    constexpr int kLanes = kWidth / kPiece;
    constexpr int kRowsAtOnce = kThreads / kLanes;
    static_assert(kRowsAtOnce % 8 == 0);
    const int row = threadIdx.x / kLanes;
    const int byte = threadIdx.x % kLanes * kPiece;
    const u32 to = tile + offset(first + row, byte);
    const u8* from = source.from + row * source.stride + byte;
    int top = source.top + row;
    // Otherwise the compiler keeps an address and a condition for each copy outside the caller's loop, and spills.
    asm volatile("" : "+l"(from), "+r"(top));
    TACHY_UNROLL for (int down = 0; down < kCount; down += kRowsAtOnce) {
      if (down + kRowsAtOnce > kCount && down + row >= kCount) return;
      TACHY_UNROLL for (int across = 0; across < kBytes; across += kWidth) {
        const bool is_inside = kInside || static_cast<u32>(top + down) < source.rows;
        copy_async<kFetch, kPiece>(moved(to, down, across), from + down * source.stride + across,
                                   is_inside && across + byte < source.bytes);
      }
    }
  }
};

}  // namespace tachy::device
