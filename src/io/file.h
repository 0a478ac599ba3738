// Whole files, read without a copy.
#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <string_view>

namespace tachy::io {

// A file mapped read-only. It stays mapped while anything shares `data`.
struct MappedFile {
  std::shared_ptr<const std::byte> data;
  size_t size = 0;

  [[nodiscard]] std::string_view bytes() const { return {reinterpret_cast<const char*>(data.get()), size}; }
};

// Throws if the file is missing, empty, or only a Git LFS pointer to the real one.
MappedFile map_file(const std::filesystem::path& path);

// From now on `map_file` refuses this file under any name, because the program is going to replace it. Call it before
// any thread starts.
void mark_as_output(const std::filesystem::path& path);

}  // namespace tachy::io
