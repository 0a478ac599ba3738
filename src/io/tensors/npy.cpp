#include "io/tensors/npy.h"

#include <fmt/format.h>

#include <charconv>
#include <cstring>
#include <string>

#include "core/error.h"
#include "core/write_file.h"
#include "io/file.h"

namespace tachy::io {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr size_t kLengthOffset = kMagic.size() + 2;  // Past the major and the minor version.

template <class T>
T element(std::string_view bytes, size_t index) {
  T value;
  std::memcpy(&value, bytes.data() + index * sizeof value, sizeof value);
  return value;
}

// The header is a Python literal: {'descr': '<f4', 'fortran_order': False, 'shape': (50, 32), }.
// Returns what stands between `opening` and `closing`, once spaces are gone.
std::string field(std::string header, std::string_view opening, char closing) {
  std::erase(header, ' ');
  const size_t found = header.find(opening);
  if (found == std::string::npos) return "";
  const size_t begin = found + opening.size();
  return header.substr(begin, header.find(closing, begin) - begin);
}

// The size before the last, or 0 if that is no number below 2^32.
int64_t rows_of(std::string_view shape) {
  shape = shape.substr(0, shape.rfind(','));
  shape.remove_prefix(shape.rfind(',') + 1);
  uint32_t rows = 0;
  std::from_chars(shape.begin(), shape.end(), rows);
  return rows;
}

void check_size(std::string_view bytes, size_t wanted, const std::string& name) {
  if (wanted > bytes.size()) throw Error("{} is truncated; save it again", name);
}

}  // namespace

Npy parse_npy(std::string_view bytes, const std::string& name) {
  if (!bytes.starts_with(kMagic)) throw Error("{} is not a .npy file; write it with numpy.save", name);
  const auto take = [&](size_t count) {
    check_size(bytes, count, name);
    return std::exchange(bytes, bytes.substr(count)).substr(0, count);
  };
  const bool version_one = take(kLengthOffset)[kMagic.size()] == 1;
  const std::string header(take(version_one ? element<uint16_t>(take(2), 0) : element<uint32_t>(take(4), 0)));
  return {field(header, "'descr':'", '\''), field(header, "'shape':(", ')'),
          field(header, "'fortran_order':", ',').starts_with("True"), bytes};
}

std::vector<float> read_npy(const std::filesystem::path& path, std::optional<int64_t> expected_rows, int64_t columns) {
  const MappedFile file = map_file(path);
  const auto [type, shape, by_column, data] = parse_npy(file.bytes(), path.string());
  if (type != "<f4" && type != "<f8") {
    throw Error("{} holds elements of type '{}'; expected float32 ('<f4') or float64 ('<f8')", path.string(), type);
  }
  const int64_t rows = expected_rows ? *expected_rows : rows_of(shape);
  const std::string expected = fmt::format("{},{}", rows, columns);
  if (shape != expected && shape != "1," + expected) {
    throw Error("{} has shape ({}); expected ({})", path.string(), shape, expected);
  }

  const bool wide = type == "<f8";
  check_size(data, rows * columns * (wide ? sizeof(double) : sizeof(float)), path.string());
  std::vector<float> values(rows * columns);
  for (int64_t i = 0; i < rows * columns; ++i) {
    const int64_t stored = by_column ? i % columns * rows + i / columns : i;
    values[i] = wide ? static_cast<float>(element<double>(data, stored)) : element<float>(data, stored);
  }
  return values;
}

void write_npy(const std::filesystem::path& path, std::span<const float> values, int64_t columns) {
  write_file(path, encode_npy(values, {std::ssize(values) / columns, columns}));
}

std::string encode_npy(std::span<const float> values, const std::vector<int64_t>& shape) {
  return encode_npy({reinterpret_cast<const char*>(values.data()), values.size_bytes()}, "<f4", shape);
}

std::string encode_npy(std::string_view data, std::string_view type, const std::vector<int64_t>& shape) {
  constexpr int kHeaderBytes = 128 - kLengthOffset - 2;  // The format wants the data on a multiple of 64.
  const std::string header =
      fmt::format("{{'descr': '{}', 'fortran_order': False, 'shape': ({}), }}", type, fmt::join(shape, ", "));
  std::string bytes(kMagic);
  bytes += {1, 0, kHeaderBytes, 0};
  bytes += fmt::format("{:<{}}\n", header, kHeaderBytes - 1);
  return bytes.append(data);
}

}  // namespace tachy::io
