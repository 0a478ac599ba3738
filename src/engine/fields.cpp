#include "engine/fields.h"

namespace tachy {

Error unexpected(const Field& field, std::string_view expected) {
  const auto* array = std::get_if<ArrayView>(&field.value);
  return Error("'{}' is {}; expected {}", field.key, array != nullptr ? describe(*array) : "text or bytes", expected);
}

ArrayView numbers_of(const Field& field, size_t rank, std::string_view expected, int64_t most) {
  const auto* array = std::get_if<ArrayView>(&field.value);
  if (array == nullptr || array->type.kind == ElementType::Kind::other || array->type.is_text() ||
      !count_elements(array->shape, most)) {
    throw unexpected(field, expected);
  }
  ArrayView numbers = squeeze_to(*array, rank);
  if (numbers.shape.size() > rank) throw unexpected(field, expected);
  return numbers;
}

uint64_t natural_of(const Field& field, uint64_t highest) {
  const std::string expected = fmt::format("an integer from 0 to {}", highest);
  const ArrayView scalar = numbers_of(field, 0, expected);
  if (!scalar.type.is_integer()) throw unexpected(field, expected);
  const std::optional<uint64_t> value = read_natural(scalar);
  if (!value || *value > highest) throw Error("'{}' is {}; expected {}", field.key, read_floats(scalar)[0], expected);
  return *value;
}

std::string text_of(const Field& field) {
  std::optional<std::string> text;
  if (const auto* array = std::get_if<ArrayView>(&field.value)) {
    if (array->type.is_text() && count_elements(array->shape, 1) == 1) text = read_text(*array);
  } else {
    text = std::get<std::string_view>(field.value);
  }
  if (!text) throw unexpected(field, "one string of Unicode text");
  if (text->size() > kMaxPromptBytes) {
    throw Error("'{}' has {} bytes, far over any token limit. Shorten the prompt", field.key, text->size());
  }
  return *std::move(text);
}

}  // namespace tachy
