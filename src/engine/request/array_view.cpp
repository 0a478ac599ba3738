#include "engine/request/array_view.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cmath>
#include <cstring>

#include "quant/formats.h"

namespace tachy {
namespace {

static_assert(std::endian::native == std::endian::little);

using enum ElementType::Kind;

template <class T>
T load(const std::byte* at, bool swapped) {
  std::array<std::byte, sizeof(T)> raw{};
  std::memcpy(raw.data(), at, sizeof(T));
  if (swapped) std::ranges::reverse(raw);
  return std::bit_cast<T>(raw);
}

// Calls `use` with a zero of the integer type that `type` names.
template <class Use>
auto with_integer(const ElementType& type, Use use) {
  const bool sign = type.kind == integer;
  switch (type.size) {
    case 1: return sign ? use(int8_t{}) : use(uint8_t{});
    case 2: return sign ? use(int16_t{}) : use(uint16_t{});
    case 4: return sign ? use(int32_t{}) : use(uint32_t{});
    default: return sign ? use(int64_t{}) : use(uint64_t{});
  }
}

float from_half(uint16_t bits) {
  const uint32_t magnitude = bits & 0x7FFFU;
  // In float32's fields the bits mean 2^-112 of the value, unless they are infinity or NaN.
  const float value = magnitude < 0x7C00 ? std::bit_cast<float>(magnitude << 13) * 0x1p112F
                                         : std::bit_cast<float>(magnitude << 13 | 0x7F800000U);
  return bits == magnitude ? value : -value;
}

void append_utf8(uint32_t code, std::string& text) {
  constexpr std::array kLeads{0x00U, 0xC0U, 0xE0U, 0xF0U};
  const int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
  text.push_back(static_cast<char>(kLeads[more] | code >> 6 * more));
  for (int i = more - 1; i >= 0; --i) text.push_back(static_cast<char>(0x80 | (code >> 6 * i & 0x3F)));
}

}  // namespace

ElementType ElementType::parse(std::string_view name) {
  if (name == "bf16") return {bfloat, 2};
  if (name.size() < 3 || name.find_first_of("<>|=") != 0) return {};
  uint32_t count = 0;
  const auto [end, failure] = std::from_chars(name.data() + 2, name.data() + name.size(), count);
  if (failure != std::errc() || end != name.data() + name.size()) return {};
  const int64_t size = count;
  const bool swapped = name[0] == '>';
  const bool word = std::has_single_bit(count) && size <= 8;
  if (name[1] == 'b' && size == 1) return {boolean, size};
  if (name[1] == 'i' && word) return {integer, size, swapped};
  if (name[1] == 'u' && word) return {natural, size, swapped};
  if (name[1] == 'f' && word && size > 1) return {real, size, swapped};
  if (name[1] == 'S') return {bytes, size};
  if (name[1] == 'U') return {utf32, size * 4, swapped};
  return {};
}

std::string ElementType::name() const {
  return fmt::format("{}{}{}", size == 1 ? '|' : '<', std::string_view("?biuf").at(static_cast<size_t>(kind)), size);
}

std::string describe(const ArrayView& array) {
  const ElementType& type = array.type;
  if (type.kind == other) return "neither numbers nor text";
  constexpr std::array kNames{"", "bool", "int", "uint", "float", "bfloat", "text", "text"};
  return fmt::format("{}{} {}", kNames[static_cast<size_t>(type.kind)],
                     type.is_integer() || type.is_real() ? std::to_string(8 * type.size) : "", to_string(array.shape));
}

std::optional<int64_t> count_elements(const Shape& shape, int64_t limit) {
  // Empty axes count as one, so that no product of the others can overflow either.
  int64_t bound = 1;
  for (const int64_t extent : shape) {
    if (extent < 0 || extent > limit / bound) return std::nullopt;
    bound *= std::max<int64_t>(extent, 1);
  }
  return element_count(shape);
}

ArrayView squeeze_to(ArrayView array, size_t rank) {
  if (array.strides.empty()) {
    array.strides = dense_strides(array.shape);
    for (int64_t& stride : array.strides) stride *= array.type.size;
  }
  while (array.shape.size() > rank && array.shape.front() == 1) {
    array.shape.erase(array.shape.begin());
    array.strides.erase(array.strides.begin());
  }
  return array;
}

bool is_row_major(const ArrayView& array) {
  return array.strides.empty() || array.strides == squeeze_to({array.type, array.shape}, array.shape.size()).strides;
}

void read_numbers(const ElementType& type, const std::byte* first, int64_t stride, std::span<double> numbers) {
  const auto read = [&]<class T>(T, auto widen) {
    for (int64_t i = 0; i < std::ssize(numbers); ++i) numbers[i] = widen(load<T>(first + i * stride, type.swapped));
  };
  const auto read_plain = [&](auto zero) { read(zero, [](auto value) { return static_cast<double>(value); }); };
  if (type.kind == bfloat) return read(uint16_t{}, from_bf16);
  if (type.kind != real) return with_integer(type, read_plain);
  if (type.size == 2) return read(uint16_t{}, from_half);
  return type.size == 4 ? read_plain(float{}) : read_plain(double{});
}

std::vector<float> read_floats(const ArrayView& array) {
  const ArrayView rows = squeeze_to(array, 1);
  std::vector<float> values(element_count(rows.shape));
  std::vector<double> row(rows.shape.empty() ? 1 : rows.shape.back());
  for (int64_t done = 0; done < std::ssize(values); done += std::ssize(row)) {
    const auto* first = static_cast<const std::byte*>(rows.data);
    for (int64_t axis = std::ssize(rows.shape) - 1, rest = done; axis >= 0; rest /= rows.shape[axis--]) {
      first += rest % rows.shape[axis] * rows.strides[axis];
    }
    read_numbers(rows.type, first, rows.strides.empty() ? 0 : rows.strides.back(), row);
    std::ranges::copy(row, &values[done]);
  }
  return values;
}

std::optional<uint64_t> read_natural(const ArrayView& array) {
  return with_integer(array.type, [&]<class T>(T) -> std::optional<uint64_t> {
    const T value = load<T>(static_cast<const std::byte*>(array.data), array.type.swapped);
    if (std::cmp_less(value, 0)) return std::nullopt;
    return static_cast<uint64_t>(value);
  });
}

std::optional<std::string> read_text(const ArrayView& array) {
  const auto* data = static_cast<const std::byte*>(array.data);
  std::string text;
  if (array.type.kind == bytes) text.assign(reinterpret_cast<const char*>(data), array.type.size);
  for (int64_t at = 0; array.type.kind == utf32 && at < array.type.size; at += 4) {
    const auto code = load<uint32_t>(data + at, array.type.swapped);
    if (code > 0x10FFFF || (code >= 0xD800 && code < 0xE000)) return std::nullopt;
    append_utf8(code, text);
  }
  text.erase(text.find_last_not_of('\0') + 1);
  return text;
}

}  // namespace tachy
