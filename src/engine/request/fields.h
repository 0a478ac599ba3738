// Named values: what a request and its result are made of, at every front door.
#pragma once

#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "core/error.h"
#include "engine/request/array_view.h"
#include "io/image/image.h"

namespace tachy {

// A file on this machine. No server makes one, so no client can have a file read.
struct File {
  std::filesystem::path path;
};

struct Field {
  std::string key;                                        // Nested keys are joined by '/' or '.', which mean the same.
  std::variant<std::string_view, ArrayView, File> value;  // The first is text or bytes.
  std::shared_ptr<const void> owner;                      // Of the value's memory, if that is not the caller.
};
using Fields = std::span<const Field>;

// Fields that own their values. `type` is as for `ElementType::parse`.
Field text_field(std::string_view key, std::string text);
template <class T>
Field array_field(std::string_view key, std::string_view type, Shape shape, std::vector<T> values) {
  const auto owner = std::make_shared<const std::vector<T>>(std::move(values));
  return {std::string(key), ArrayView{ElementType::parse(type), std::move(shape), {}, owner->data()}, owner};
}
Field number_field(std::string_view key, double value);
Field float_field(std::string_view key, Shape shape, std::vector<float> values);
Field image_field(std::string_view key, io::Image image);
// Of a result, whose images have the key "image" or "preview".
inline bool is_image(const Field& field) { return field.key == "image" || field.key == "preview"; }
io::Image image_in(const Field& field);

// These bound the work that a request can cause before the model's own limits refuse it.
inline constexpr int64_t kMaxNumbers = int64_t{1} << 20;
inline constexpr size_t kMaxPromptBytes = 1 << 16;

// Throws if the text is longer than that, or is not UTF-8.
void check_prompt(std::string_view text);

Error unexpected(const Field& field, std::string_view expected);

// Each of these reads a field as one kind of thing, and throws, naming the field, if it is another.

// Numbers of at most that rank, once a leading batch of one is gone.
ArrayView numbers_of(const Field& field, size_t rank, std::string_view expected, int64_t most = kMaxNumbers);
double number_of(const Field& field);
uint64_t natural_of(const Field& field, uint64_t highest);
std::string text_of(const Field& field);
// An array or a .npy file. A message says that the floats are `meaning`.
std::vector<float> matrix_of(const Field& field, int64_t rows, int64_t columns, std::string_view meaning);
// Bytes, or bytes held in a uint8 vector, as OpenCV's encoder returns them. Nothing for any other field.
std::optional<std::string_view> bytes_of(const Field& field);
// An array, an image file, or the contents of one.
io::Image image_of(const Field& field, io::Alpha alpha = io::Alpha::drop);

}  // namespace tachy
