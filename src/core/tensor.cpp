#include "core/tensor.h"

#include <fmt/format.h>

#include <array>
#include <functional>
#include <numeric>

namespace tachy {

std::string_view to_string(DType dtype) {
  constexpr std::array<std::string_view, 8> kNames{"f32", "bf16", "e4m3", "i32", "u8", "i8", "e2m1", "e8m0"};
  return kNames.at(static_cast<size_t>(dtype));
}

int64_t element_count(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies<>());
}

int64_t row_count(const Shape& shape) {
  return shape.empty() ? 1 : std::accumulate(shape.begin(), shape.end() - 1, int64_t{1}, std::multiplies<>());
}

Shape dense_strides(const Shape& shape) {
  Shape strides(shape.size());
  std::exclusive_scan(shape.rbegin(), shape.rend(), strides.rbegin(), int64_t{1}, std::multiplies<>());
  return strides;
}

std::string to_string(const Shape& shape) { return fmt::format("[{}]", fmt::join(shape, ", ")); }

}  // namespace tachy
