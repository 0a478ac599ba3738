// Matrices in NumPy's format.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <vector>

namespace tachy::io {

// Row-major. The file may hold float32 or float64, in either order, and may have a leading batch of one.
// Without `rows`, it may have any number of them.
std::vector<float> read_npy(const std::filesystem::path& path, std::optional<int64_t> rows, int64_t columns);

// As float32 [values.size() / columns, columns].
void write_npy(const std::filesystem::path& path, std::span<const float> values, int64_t columns);
// As float32, with two or three axes.
void write_npy(const std::filesystem::path& path, std::span<const float> values, const std::vector<int64_t>& shape);

}  // namespace tachy::io
