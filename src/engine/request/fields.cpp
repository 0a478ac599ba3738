#include "engine/request/fields.h"

#include "engine/request/frames.h"
#include "io/json.h"
#include "io/tensors/npy.h"

namespace tachy {

Field text_field(std::string_view key, std::string text) {
  const auto owner = std::make_shared<const std::string>(std::move(text));
  return {std::string(key), std::string_view(*owner), owner};
}

Field number_field(std::string_view key, double value) { return array_field(key, "<f8", {}, std::vector{value}); }

Field float_field(std::string_view key, Shape shape, std::vector<float> values) {
  return array_field(key, "<f4", std::move(shape), std::move(values));
}

Field image_field(std::string_view key, io::Image image) {
  return array_field(key, "|u1", {image.height, image.width, image.channels}, std::move(image.rgb));
}

void check_prompt(std::string_view text) {
  if (text.size() > kMaxPromptBytes) {
    throw Error("the prompt has {} bytes; expected at most {}. Shorten the prompt", text.size(), kMaxPromptBytes);
  }
  if (!io::is_utf8(text)) throw Error("the prompt is not valid UTF-8; encode it so");
}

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

double number_of(const Field& field) {
  const ArrayView scalar = numbers_of(field, 0, "a number");
  double value = 0;
  read_numbers(scalar.type, static_cast<const std::byte*>(scalar.data), 0, {&value, 1});
  return value;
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

std::vector<float> matrix_of(const Field& field, int64_t rows, int64_t columns, std::string_view meaning) {
  if (const auto* file = std::get_if<File>(&field.value)) return io::read_npy(file->path, rows, columns);
  const std::string expected = fmt::format("floats [{}, {}]: {}", rows, columns, meaning);
  const ArrayView matrix = numbers_of(field, 2, expected, rows * columns);
  if (matrix.shape != Shape{rows, columns}) throw unexpected(field, expected);
  return read_floats(matrix);
}

io::Image image_in(const Field& field) {
  const auto& array = std::get<ArrayView>(field.value);
  const auto* first = static_cast<const uint8_t*>(array.data);
  return {array.shape[0], array.shape[1], {first, first + element_count(array.shape)}, array.shape[2]};
}

std::optional<std::string_view> bytes_of(const Field& field) {
  if (const auto* bytes = std::get_if<std::string_view>(&field.value)) return *bytes;
  const auto* array = std::get_if<ArrayView>(&field.value);
  if (array == nullptr) return std::nullopt;
  const Shape& shape = array->shape;
  const bool is_vector = shape.size() == 1 || (shape.size() == 2 && shape[1] == 1);
  if (!is_vector || !array->type.is_byte() || shape[0] < 1 || !is_row_major(*array)) return std::nullopt;
  return std::string_view(static_cast<const char*>(array->data), shape[0]);
}

io::Image image_of(const Field& field, io::Alpha alpha) {
  if (const auto* file = std::get_if<File>(&field.value)) return io::read_image(file->path, io::Grey::accept, alpha);
  const std::string name = fmt::format("'{}'", field.key);
  if (const auto bytes = bytes_of(field)) return io::decode_image(*bytes, name, io::Grey::accept, alpha);
  return convert_frame(channels_last(std::get<ArrayView>(field.value), name, alpha), Rounding::nearest, name);
}

}  // namespace tachy
