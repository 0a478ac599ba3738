// The order of a folder's frames, from the numbers in their names.
#pragma once

#include <filesystem>
#include <vector>

namespace tachy::io {

// Throws unless the names differ only in their extensions and numbers, and the first number that differs goes up in
// even steps. It may be a count, or a time such as 12.05.
std::vector<std::filesystem::path> order_frames(const std::vector<std::filesystem::path>& paths);

// Whether two names differ only in their extensions and numbers.
bool are_named_alike(const std::filesystem::path& first, const std::filesystem::path& second);

}  // namespace tachy::io
