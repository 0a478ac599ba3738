// Where compiled kernels and the user's tuning tables are kept.
#pragma once

#include <filesystem>
#include <string>

namespace tachy::cuda {

// $TACHY_CACHE, or else tachy's folder in the user's cache.
std::filesystem::path cache_folder();

// Empty if the file is missing.
std::string read_cached(const std::filesystem::path& path);
// Atomically. Throws if it cannot.
void write_cached(const std::filesystem::path& path, const std::string& bytes);

}  // namespace tachy::cuda
