#include "core/write_file.h"

#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <fstream>

#include "core/error.h"

namespace tachy {

namespace fs = std::filesystem;

namespace {

void check_parent(const fs::path& path) {
  const fs::path folder = fs::absolute(path).parent_path();
  if (access(folder.c_str(), W_OK) != 0) {
    throw Error("cannot write {}: {}: {}", path.string(), folder.string(), std::strerror(errno));
  }
}

// Through symbolic links, and without a last slash.
fs::path real_folder(const fs::path& path) { return (fs::weakly_canonical(fs::absolute(path)) / "").parent_path(); }

}  // namespace

void check_writable(const fs::path& path) {
  // Renaming onto a device or a pipe would replace it instead of writing to it.
  if (path.empty() || (fs::exists(path) && !fs::is_regular_file(path))) {
    throw Error("cannot write {}: it is not a regular file", path.string());
  }
  check_parent(path);
}

void write_file(const fs::path& path, std::string_view bytes) { write_file(path, std::span(&bytes, 1)); }

void write_file(const fs::path& path, std::span<const std::string_view> pieces) {
  check_writable(path);
  const fs::path target = fs::weakly_canonical(path);  // Writes through a symbolic link.
  const std::string partial = fmt::format("{}.{}.partial", target.string(), getpid());
  std::ofstream stream(partial, std::ios::binary);
  for (const std::string_view piece : pieces) stream << piece;
  stream.close();
  if (!stream || rename(partial.c_str(), target.c_str()) != 0) {
    const int failure = errno;
    unlink(partial.c_str());
    throw Error("cannot write {}: {}", path.string(), std::strerror(failure));
  }
}

void check_new_folder(const fs::path& path) {
  if (path.empty() || (fs::exists(path) && !(fs::is_directory(path) && fs::is_empty(path)))) {
    throw Error("cannot write '{}': expected a new or an empty folder; name another, or remove it", path.string());
  }
  check_parent(real_folder(path));
}

void write_folder(const fs::path& path, const std::function<void(const fs::path&)>& fill) {
  check_new_folder(path);
  const fs::path partial = fmt::format("{}.{}.partial", real_folder(path).string(), getpid());
  if (!fs::create_directory(partial)) throw Error("cannot write {}: remove {}", path.string(), partial.string());
  try {
    fill(partial);
    fs::rename(partial, real_folder(path));
  } catch (...) {
    fs::remove_all(partial);
    throw;
  }
}

}  // namespace tachy
