#include "backends/cuda/cache.h"

#include <pwd.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <sstream>

#include "core/write_file.h"

namespace tachy::cuda {

namespace fs = std::filesystem;

fs::path cache_folder() {
  const auto variable = [](const char* name) {
    const char* value = std::getenv(name);
    return fs::path(value ? value : "");
  };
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

}  // namespace tachy::cuda
