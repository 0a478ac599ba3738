// Element types, shapes, and arrays in host memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace tachy {

// Two of e2m1 share a byte, the first in its low bits, so its views start at even elements and have even widths.
enum class DType : uint8_t { f32, bf16, e4m3, i32, u8, i8, e2m1, e8m0 };

constexpr int64_t bytes_of(DType dtype, int64_t count) {
  switch (dtype) {
    case DType::f32:
    case DType::i32: return 4 * count;
    case DType::bf16: return 2 * count;
    case DType::e2m1: return count / 2;
    default: return count;
  }
}

// Of a type that has whole bytes.
constexpr int64_t size_of(DType dtype) { return bytes_of(dtype, 1); }

std::string_view to_string(DType dtype);

using Shape = std::vector<int64_t>;

int64_t element_count(const Shape& shape);
// The product of every dimension but the last.
int64_t row_count(const Shape& shape);
// The strides, in elements, of a row-major array.
Shape dense_strides(const Shape& shape);
// As "[2, 3]".
std::string to_string(const Shape& shape);

constexpr int64_t ceil_div(int64_t value, int64_t divisor) { return (value + divisor - 1) / divisor; }
constexpr int64_t round_up(int64_t value, int64_t multiple) { return ceil_div(value, multiple) * multiple; }

// An immutable row-major array, aligned for its elements. `data` keeps its storage alive: a vector or a mapped file.
struct HostTensor {
  DType dtype = DType::f32;
  Shape shape;
  std::shared_ptr<const std::byte> data;

  template <class T>
  static HostTensor from(DType dtype, Shape shape, std::vector<T> elements) {
    auto owner = std::make_shared<std::vector<T>>(std::move(elements));
    return {dtype, std::move(shape), {owner, reinterpret_cast<const std::byte*>(owner->data())}};
  }

  [[nodiscard]] int64_t bytes() const { return bytes_of(dtype, element_count(shape)); }

  template <class T>
  [[nodiscard]] std::span<const T> as() const {
    return {reinterpret_cast<const T*>(data.get()), static_cast<size_t>(bytes()) / sizeof(T)};
  }
};

}  // namespace tachy
