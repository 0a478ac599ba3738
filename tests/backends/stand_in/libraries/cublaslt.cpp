// libcublasLt.so.13. It computes D = op(A) B from the column-major layouts that NVIDIA documents, with none of tachy's
// code, and refuses what the documentation rules out.
#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <map>
#include <vector>

#include "stand_in.h"

namespace {

constexpr int kInvalidValue = 7;
constexpr int kNotSupported = 15;

// From library_types.h and cublasLt.h.
enum Type : uint8_t { kBf16 = 14, kE4m3 = 28, kE2m1 = 33 };
enum Attribute : uint8_t {
  kTransposeA = 3,
  kScalesA = 17,
  kScalesB = 18,
  kFastAccumulation = 25,
  kScaleModeA = 31,
  kScaleModeB = 32
};
enum ScaleMode : uint8_t { kScalar = 0, kVec16E4m3 = 1, kVec32E8m0 = 2 };

using Operation = std::map<int, uint64_t>;

struct Layout {
  int type;
  int64_t rows;
  int64_t columns;
  int64_t leading;

  [[nodiscard]] int64_t bits() const { return type == kBf16 ? 16 : type == kE4m3 ? 8 : 4; }
};

float small_float(unsigned code, int exponent_bits, int mantissa_bits) {
  const int mantissa = static_cast<int>(code) & ((1 << mantissa_bits) - 1);
  const int exponent = static_cast<int>(code >> mantissa_bits) & ((1 << exponent_bits) - 1);
  const int bias = (1 << (exponent_bits - 1)) - 1;
  const int digits = mantissa + (exponent > 0 ? 1 << mantissa_bits : 0);
  const float size = std::ldexp(static_cast<float>(digits), std::max(exponent, 1) - bias - mantissa_bits);
  return (code >> (exponent_bits + mantissa_bits) & 1) != 0 ? -size : size;
}

// Scales lie in tiles of 128 outer by 4 inner indices. Tiles follow each other along the inner dimension.
float scale_at(const uint8_t* scales, uint64_t mode, int64_t outer, int64_t k, int64_t depth) {
  if (mode == kScalar) return 1;
  const int64_t block = mode == kVec16E4m3 ? 16 : 32;
  const int64_t inner = k / block;
  const int64_t tiles_across = (depth / block + 3) / 4;
  const int64_t tile = outer / 128 * tiles_across + inner / 4;
  const uint8_t code = scales[tile * 512 + outer % 32 * 16 + outer % 128 / 32 * 4 + inner % 4];
  return mode == kVec16E4m3 ? small_float(code & 0x7FU, 4, 3) : std::ldexp(1.0F, code - 127);
}

// Dense, a column after a column.
std::vector<float> decode(const uint8_t* data, const Layout& layout, uint64_t scales, uint64_t mode) {
  std::vector<float> values;
  for (int64_t column = 0; column < layout.columns; ++column) {
    for (int64_t k = 0; k < layout.rows; ++k) {
      const int64_t at = column * layout.leading + k;
      const float value = layout.type == kBf16
                              ? std::bit_cast<float>(uint32_t{reinterpret_cast<const uint16_t*>(data)[at]} << 16)
                          : layout.type == kE4m3 ? small_float(data[at], 4, 3)
                                                 : small_float(data[at / 2] >> (at % 2 * 4) & 15U, 2, 1);
      values.push_back(value * scale_at(std::bit_cast<const uint8_t*>(scales), mode, column, k, layout.rows));
    }
  }
  return values;
}

int check(Operation operation, const Layout& a, const Layout& b, const Layout& d) {
  if (operation[kTransposeA] != 1 || a.type != b.type || d.type != kBf16) return kNotSupported;
  if (a.rows != b.rows || d.rows != a.columns || d.columns != b.columns) return kInvalidValue;
  for (const Layout& layout : {a, b, d}) {
    if (layout.leading < layout.rows) return kInvalidValue;
    if (layout.leading * layout.bits() % 128 != 0 || layout.rows * layout.bits() % 128 != 0) return kNotSupported;
  }
  const uint64_t mode = operation[kScaleModeA];
  const uint64_t suitable = a.type == kE2m1 ? kVec16E4m3 : a.type == kE4m3 && mode != kScalar ? kVec32E8m0 : kScalar;
  if (mode != suitable || operation[kScaleModeB] != mode) return kInvalidValue;
  if (mode == kScalar) return 0;
  if (stand_in::gpu().capability < 100 || operation[kFastAccumulation] != 0) return kNotSupported;
  const auto is_aligned = [&](int which) { return operation[which] != 0 && operation[which] % 16 == 0; };
  return is_aligned(kScalesA) && is_aligned(kScalesB) ? 0 : kInvalidValue;
}

}  // namespace

extern "C" {

size_t cublasLtGetVersion() { return 130100; }
const char* cublasLtGetStatusString(int status) { return status == kNotSupported ? "not supported" : "invalid value"; }
int cublasLtCreate(void** /*handle*/) { return 0; }
int cublasLtDestroy(void* /*handle*/) { return 0; }
int cublasLtMatmulPreferenceCreate(void** /*preference*/) { return 0; }
int cublasLtMatmulPreferenceSetAttribute() { return 0; }
int cublasLtMatmulPreferenceDestroy(void* /*preference*/) { return 0; }

int cublasLtMatmulDescCreate(Operation** operation, int compute, int scale) {
  *operation = new Operation;
  return compute == 68 && scale == 0 ? 0 : kNotSupported;
}

int cublasLtMatmulDescSetAttribute(Operation* operation, int which, const void* value, size_t size) {
  const std::map<int, size_t> sizes{{kTransposeA, 4},       {kScalesA, 8},    {kScalesB, 8},
                                    {kFastAccumulation, 1}, {kScaleModeA, 4}, {kScaleModeB, 4}};
  if (!sizes.contains(which) || sizes.at(which) != size) return kInvalidValue;
  std::memcpy(&(*operation)[which], value, size);
  return 0;
}

int cublasLtMatmulDescDestroy(Operation* operation) {
  delete operation;
  return 0;
}

int cublasLtMatrixLayoutCreate(Layout** layout, int type, int64_t rows, int64_t columns, int64_t leading) {
  *layout = new Layout{type, rows, columns, leading};
  return type == kBf16 || type == kE4m3 || type == kE2m1 ? 0 : kInvalidValue;
}

int cublasLtMatrixLayoutDestroy(Layout* layout) {
  delete layout;
  return 0;
}

int cublasLtMatmulAlgoGetHeuristic(void* /*handle*/, const Operation* operation, const Layout* a, const Layout* b,
                                   const Layout* /*c*/, const Layout* d, void* /*preference*/, int /*wanted*/,
                                   void* /*results*/, int* found) {
  *found = 1;
  return check(*operation, *a, *b, *d);
}

int cublasLtMatmul(void* /*handle*/, const Operation* given, const float* alpha, const uint8_t* a_data, const Layout* a,
                   const uint8_t* b_data, const Layout* b, const float* beta, const void* /*c_data*/,
                   const Layout* /*c*/, uint16_t* d_data, const Layout* d) {
  if (const int status = check(*given, *a, *b, *d)) return status;
  // Unless it is told otherwise, the heuristic counts on this alignment.
  if ((std::bit_cast<uintptr_t>(a_data) | std::bit_cast<uintptr_t>(b_data)) % 256 != 0 || *beta != 0)
    return kNotSupported;
  stand_in::enqueue([=, operation = *given, a = *a, b = *b, d = *d, alpha = *alpha]() mutable {
    ++stand_in::hooks().matmuls;
    if (stand_in::hooks().is_timing) return stand_in::hooks().matmul_ns;
    const std::vector<float> left = decode(a_data, a, operation[kScalesA], operation[kScaleModeA]);
    const std::vector<float> right = decode(b_data, b, operation[kScalesB], operation[kScaleModeB]);
    for (int64_t n = 0; n < d.columns; ++n) {
      for (int64_t m = 0; m < d.rows; ++m) {
        float sum = 0;
        for (int64_t k = 0; k < a.rows; ++k) sum += left[m * a.rows + k] * right[n * a.rows + k];
        const auto bits = std::bit_cast<uint32_t>(sum * alpha * stand_in::hooks().matmul_factor);
        d_data[n * d.leading + m] = static_cast<uint16_t>((bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
      }
    }
    return stand_in::hooks().matmul_ns;
  });
  return 0;
}
}
