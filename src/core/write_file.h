// Every file that tachy writes goes through here.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <span>
#include <string_view>

namespace tachy {

// Who may read a new file: those whom the umask allows, or its owner alone.
enum class Readers : uint8_t { usual, owner };

// Throws if `write_file` has no chance, so that a caller can find out before long work.
void check_writable(const std::filesystem::path& path);
// A reader sees the old file or the whole new one, never a part. A file that is replaced keeps its mode.
void write_file(const std::filesystem::path& path, std::string_view bytes, Readers readers = Readers::usual);
void write_file(const std::filesystem::path& path, std::span<const std::string_view> pieces,
                Readers readers = Readers::usual);

// The same for a folder, which must be new or empty. `fill` gets it under another name.
void check_new_folder(const std::filesystem::path& path);
void write_folder(const std::filesystem::path& path, const std::function<void(const std::filesystem::path&)>& fill);

// Creates a folder that only its owner may open, and any that are missing above it. One that exists stays as it is.
std::error_code create_private_folder(const std::filesystem::path& path);

}  // namespace tachy
