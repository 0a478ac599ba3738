#include "core/write_file.h"

#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <fstream>

#include "core/error.h"

namespace tachy {

namespace fs = std::filesystem;

void check_writable(const fs::path& path) {
  // Renaming onto a device or a pipe would replace it instead of writing to it.
  if (path.empty() || (fs::exists(path) && !fs::is_regular_file(path))) {
    throw Error("cannot write {}: it is not a regular file", path.string());
  }
  const fs::path folder = fs::absolute(path).parent_path();
  if (access(folder.c_str(), W_OK) != 0) {
    throw Error("cannot write {}: {}: {}", path.string(), folder.string(), std::strerror(errno));
  }
}

void write_file(const fs::path& path, std::string_view bytes) {
  check_writable(path);
  const fs::path target = fs::weakly_canonical(path);  // Writes through a symbolic link.
  const std::string partial = fmt::format("{}.{}.partial", target.string(), getpid());
  std::ofstream stream(partial, std::ios::binary);
  stream << bytes;
  stream.close();
  if (!stream || rename(partial.c_str(), target.c_str()) != 0) {
    const int failure = errno;
    unlink(partial.c_str());
    throw Error("cannot write {}: {}", path.string(), std::strerror(failure));
  }
}

}  // namespace tachy
