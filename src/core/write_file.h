// Every file that tachy writes goes through here.
#pragma once

#include <filesystem>
#include <functional>
#include <span>
#include <string_view>

namespace tachy {

// Throws if `write_file` has no chance, so that a caller can find out before long work.
void check_writable(const std::filesystem::path& path);
// A reader sees the old file or the whole new one, never a part.
void write_file(const std::filesystem::path& path, std::string_view bytes);
void write_file(const std::filesystem::path& path, std::span<const std::string_view> pieces);

// The same for a folder, which must be new or empty. `fill` gets it under another name.
void check_new_folder(const std::filesystem::path& path);
void write_folder(const std::filesystem::path& path, const std::function<void(const std::filesystem::path&)>& fill);

}  // namespace tachy
