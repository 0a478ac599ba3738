// What the libFuzzer targets share. Any input must be read or refused: a crash, a hang or another exception is a bug.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string_view>

#include "core/error.h"

namespace tachy::fuzz {

// Each target defines it.
void read(std::string_view input);

// The folder that seeds.py has filled.
inline std::filesystem::path workspace() {
  const char* folder = std::getenv("TACHY_FUZZ");
  if (folder == nullptr) throw std::logic_error("TACHY_FUZZ is not set; run tools/reliability.sh");
  return folder;
}

inline std::filesystem::path write(const std::filesystem::path& path, std::string_view bytes) {
  std::filesystem::remove(path);  // Truncating it would wait for the disk.
  std::ofstream(path, std::ios::binary) << bytes;
  return path;
}

inline void require(bool promise) {
  if (!promise) std::abort();
}

}  // namespace tachy::fuzz

// NOLINTNEXTLINE(misc-definitions-in-headers): each target is one file.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  try {
    tachy::fuzz::read({reinterpret_cast<const char*>(data), size});
  } catch (const tachy::Error& error) {
    tachy::fuzz::require(*error.what() != '\0');
  }
  return 0;
}
