// Matrices in NumPy's format.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace tachy::io {

// The parts of a file, of which only the header has been checked.
struct Npy {
  std::string type;   // Such as "<f4".
  std::string shape;  // Such as "50,32".
  bool by_column = false;
  std::string_view data;
};
// Messages call it `name`.
Npy parse_npy(std::string_view bytes, const std::string& name);

// Row-major. The file may hold float32 or float64, in either order, and may have a leading batch of one.
// Without `rows`, it may have any number of them.
std::vector<float> read_npy(const std::filesystem::path& path, std::optional<int64_t> rows, int64_t columns);

// As float32 [values.size() / columns, columns].
void write_npy(const std::filesystem::path& path, std::span<const float> values, int64_t columns);
// Row-major, with two to four axes. `type` is such as "<f4".
std::string encode_npy(std::string_view data, std::string_view type, const std::vector<int64_t>& shape);
std::string encode_npy(std::span<const float> values, const std::vector<int64_t>& shape);

}  // namespace tachy::io
