// Arrays as clients hold them: of any element type and layout, in memory that is not ours.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/tensor.h"

namespace tachy {

struct ElementType {
  enum class Kind : uint8_t { other, boolean, integer, natural, real, bfloat, bytes, utf32 };

  Kind kind = Kind::other;
  int64_t size = 0;      // In bytes.
  bool swapped = false;  // Big-endian.

  // From NumPy's `dtype.str`, such as "<f4", "|u1" or "<U12"; or "bf16". Whatever else is `other`, and is never read.
  static ElementType parse(std::string_view name);
  // The reverse, for NumPy's numbers in this machine's byte order.
  [[nodiscard]] std::string name() const;

  [[nodiscard]] bool is_integer() const { return kind == Kind::integer || kind == Kind::natural; }
  [[nodiscard]] bool is_byte() const { return kind == Kind::natural && size == 1; }
  [[nodiscard]] bool is_real() const { return kind == Kind::real || kind == Kind::bfloat; }
  [[nodiscard]] bool is_text() const { return kind == Kind::bytes || kind == Kind::utf32; }
};

struct ArrayView {
  ElementType type;
  Shape shape;                 // Empty for a scalar.
  Shape strides;               // In bytes, and of either sign; empty for a row-major array.
  const void* data = nullptr;  // The first element. It need not be aligned.
};

// Such as "float32 [2, 3]".
std::string describe(const ArrayView& array);
// Nothing if a dimension is negative, or if there are more than `limit`.
std::optional<int64_t> count_elements(const Shape& shape, int64_t limit);
// The same elements, with their strides spelt out and without leading axes of one beyond `rank`.
ArrayView squeeze_to(ArrayView array, size_t rank);
bool is_row_major(const ArrayView& array);

// Its numbers in row-major order, rounded to float32.
std::vector<float> read_floats(const ArrayView& array);
// The numbers `stride` bytes apart from `first` on.
void read_numbers(const ElementType& type, const std::byte* first, int64_t stride, std::span<double> numbers);
// Of the first element. Nothing if it is negative.
std::optional<uint64_t> read_natural(const ArrayView& array);
// Of the first element, in UTF-8, without NumPy's padding. Nothing if it holds what is no character.
std::optional<std::string> read_text(const ArrayView& array);

}  // namespace tachy
