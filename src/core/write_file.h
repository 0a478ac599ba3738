// Every file that tachy writes goes through here.
#pragma once

#include <filesystem>
#include <string_view>

namespace tachy {

// Throws if `write_file` has no chance, so that a caller can find out before long work.
void check_writable(const std::filesystem::path& path);
// A reader sees the old file or the whole new one, never a part.
void write_file(const std::filesystem::path& path, std::string_view bytes);

}  // namespace tachy
