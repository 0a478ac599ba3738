// What the libFuzzer targets share. Any input must be read or refused: a crash, a hang or another exception is a bug.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>
#include <string_view>
#include <vector>

#include "core/error.h"
#include "io/file.h"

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

// The files of FOLDER that seeds.py lists in its files.txt, of which FOLDER.originals has copies.
class Replacer {
 public:
  explicit Replacer(std::filesystem::path folder) : folder_(std::move(folder)) {
    std::ifstream list(folder_ / "files.txt");
    for (std::string name; std::getline(list, name);) names_.push_back(name);
  }

  // The input's first byte chooses a file, and the rest takes its place until the next call.
  std::filesystem::path replace(std::string_view input) {
    const std::string& last = names_.at(changed_);
    write(folder_ / last, io::map_file(folder_.string() + ".originals/" + last).bytes());
    changed_ = static_cast<uint8_t>(input[0]) % names_.size();
    return write(folder_ / names_[changed_], input.substr(1));
  }

 private:
  std::filesystem::path folder_;
  std::vector<std::string> names_;
  size_t changed_ = 0;
};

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
