#include "backends/cuda/cache.h"

#include <fmt/core.h>
#include <pwd.h>
#include <unistd.h>
#include <xxhash.h>

#include <cstdlib>
#include <fstream>
#include <sstream>

#include "core/write_file.h"

namespace tachy::cuda {

namespace fs = std::filesystem;

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value ? value : "";
}

fs::path cache_folder() {
  if (fs::path chosen = variable("TACHY_CACHE"); !chosen.empty()) return chosen;
  if (const fs::path shared = variable("XDG_CACHE_HOME"); !shared.empty()) return shared / "tachy";
  // A service may start without $HOME, and must not then run code from its working folder.
  const passwd* user = variable("HOME").empty() ? getpwuid(getuid()) : nullptr;
  return fs::path("/") / (user ? user->pw_dir : variable("HOME")) / ".cache/tachy";
}

std::string read_cached(const fs::path& path) {
  std::ostringstream bytes;
  bytes << std::ifstream(path, std::ios::binary).rdbuf();
  return std::move(bytes).str();
}

void write_cached(const fs::path& path, const std::string& bytes) {
  std::error_code ignored;  // Writing then fails, and says why.
  fs::create_directories(path.parent_path(), ignored);
  write_file(path, bytes);
}

std::string digest(std::string_view bytes) {
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

std::optional<std::string> read_checksummed(const fs::path& path) {
  const std::string file = read_cached(path);
  std::string rest = file.substr(std::min(file.size(), digest("").size()));
  return file.starts_with(digest(rest)) ? std::optional(std::move(rest)) : std::nullopt;
}

bool write_checksummed(const fs::path& path, const std::string& bytes) {
  try {
    write_cached(path, digest(bytes) + bytes);
    return true;
  } catch (const std::runtime_error&) {
    return false;
  }
}

}  // namespace tachy::cuda
