// The arithmetic that graphs and plans share. All of it is float32, whatever type a value is stored in.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <string_view>

namespace tachy {

// Functions of one or two elements.
enum class Fn : uint8_t {
  add,
  subtract,
  multiply,
  divide,
  maximum,  // NaN if either is.
  less,     // 1 or 0.
  rsqrt,
  exp,
  log,
  tanh,
  sine,
  cosine,
  gelu_erf,
  gelu_tanh,
  silu,
  turn_pairs,  // The product of complex numbers, whose real parts are in the even columns.
  rotate,      // Each column times its `rotation_sign`, then the orthonormal Walsh-Hadamard transform of its block.
  random,      // Uniform in [-1, 1): `random_bits(uint32(a), the element's row-major index) >> 8`, times 2^-23, less 1.
  to_f32,      // Identity.
  to_bf16,     // Nearest, ties to even.
  to_e4m3,     // Nearest, ties to even; saturates at 448; NaN stays NaN.
  to_i32,      // Towards zero.
  to_i8,       // These three as in `quant/formats.h`.
  to_e2m1,
  to_e8m0,
};

// The blocks of `Fn::rotate`, whose transform is in Sylvester's order. A row's tail is a block of 32, of 16, or both.
// Stored checkpoints depend on these and on the signs.
inline constexpr int64_t kRotatedColumns = 64;
// A bent function, so that a constant block comes out flat, as a lone outlier does.
constexpr float rotation_sign(int64_t column) {
  return std::popcount(static_cast<uint64_t>(column & (column >> 3) & 7)) % 2 == 0 ? 1 : -1;
}

// Functions of a run of neighbouring columns. Each passes NaN on.
enum class Reduction : uint8_t { sum, sum_squares, max_abs };

// Work that orders, mixes or packs a row's elements, and so is no expression of them; `graph/routines.h` defines each.
enum class Routine : uint8_t { top_k, group, hadamard, encode, sample };
inline constexpr auto kRoutineNames =
    std::to_array<std::string_view>({"top_k", "group", "hadamard", "encode", "sample"});

struct RoutineSizes {
  int64_t head_dim = 0;  // Of `hadamard` and `encode`.
  int64_t groups = 0;    // Of `group`, with the rows of a tile.
  int64_t tile = 0;

  bool operator==(const RoutineSizes&) const = default;
};

constexpr uint32_t random_bits(uint32_t seed, uint32_t index) {
  uint32_t bits = index * 0x9E3779B1U + seed * 0x85EBCA77U;
  bits = (bits ^ (bits >> 16)) * 0x7FEB352DU;
  bits = (bits ^ (bits >> 15)) * 0x846CA68BU;
  return bits ^ (bits >> 16);
}

}  // namespace tachy
