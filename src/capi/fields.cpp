#include "capi/fields.h"

#include <algorithm>

#include "capi/call.h"
#include "core/error.h"

namespace tachy::capi {
namespace {

constexpr size_t kMaxRank = 64;  // NumPy's.

Field read_field(const tachy_field& field) {
  require(field.name, "a field's name");
  const auto refuse = [&](std::string_view cause) { return Error("the field '{}' {}", field.name, cause); };
  if (field.type == nullptr) throw refuse("has no type");
  if (field.rank > kMaxRank) throw refuse(fmt::format("has {} axes; the limit is {}", field.rank, kMaxRank));
  if (field.rank > 0 && field.shape == nullptr) throw refuse("has a rank but no shape");
  Shape shape(field.shape, field.shape + field.rank);
  if (std::ranges::any_of(shape, [](int64_t extent) { return extent < 0; })) throw refuse("has a negative extent");
  if (field.data == nullptr && std::ranges::count(shape, 0) == 0) throw refuse("has no data");

  const std::string_view type = field.type;
  const auto* characters = static_cast<const char*>(field.data);
  if (type == TACHY_TEXT) {
    if (field.rank != 0) throw refuse("is text, whose rank is 0; for text with a length, use TACHY_BYTES");
    return {field.name, std::string_view(characters)};
  }
  if (type == TACHY_BYTES) {
    if (field.rank != 1 || field.strides != nullptr) throw refuse("is bytes, which have rank 1 and no strides");
    return {field.name, std::string_view(characters, shape[0])};
  }
  Shape strides = field.strides != nullptr ? Shape(field.strides, field.strides + field.rank) : Shape();
  return {field.name, ArrayView{ElementType::parse(type), std::move(shape), std::move(strides), field.data}};
}

}  // namespace

std::vector<Field> read_fields(const tachy_field* fields, size_t count) {
  if (count > 0) require(fields, "fields");
  std::vector<Field> read(count);
  std::ranges::transform(std::span(fields, count), read.begin(), read_field);
  return read;
}

}  // namespace tachy::capi
