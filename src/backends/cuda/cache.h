// Where compiled kernels, their checks and the user's tuning tables are kept.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace tachy::cuda {

// An environment variable; empty if it is not set.
std::string variable(const char* name);

// $TACHY_CACHE, or else tachy's folder in the user's cache.
std::filesystem::path cache_folder();

// Empty if the file is missing.
std::string read_cached(const std::filesystem::path& path);
// Atomically. Throws if it cannot.
void write_cached(const std::filesystem::path& path, const std::string& bytes);

// 32 hexadecimal digits.
std::string digest(std::string_view bytes);
// Files that start with a digest of the rest. One that is missing or damaged reads as nothing.
std::optional<std::string> read_checksummed(const std::filesystem::path& path);
// Returns whether it could: a robot with a read-only disk must still start.
bool write_checksummed(const std::filesystem::path& path, const std::string& bytes);

}  // namespace tachy::cuda
