#include "core/write_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <random>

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

// Gives `partial` the owner, group and mode of `target`. Only root can give a file away, and the rights of a group that
// cannot be kept must not pass to another.
bool inherit_access(const fs::path& target, const fs::path& partial) {
  struct stat old{};
  if (stat(target.c_str(), &old) != 0) return true;
  const bool has_group =
      chown(partial.c_str(), old.st_uid, old.st_gid) == 0 || chown(partial.c_str(), -1, old.st_gid) == 0;
  struct stat now{};
  const mode_t mode = old.st_mode & (has_group ? ALLPERMS : S_IRWXU | S_IRWXO);
  // A file system without modes refuses to set one, and shows the same for every file.
  return chmod(partial.c_str(), mode) == 0 || (stat(partial.c_str(), &now) == 0 && now.st_mode == old.st_mode);
}

// `is_durable` waits for the disk.
bool write_and_close(int descriptor, std::span<const std::string_view> pieces, bool is_durable) {
  const auto write_all = [&](std::string_view rest) {
    while (!rest.empty()) {
      const ssize_t written = write(descriptor, rest.data(), rest.size());
      if (written < 0 && errno != EINTR) return false;
      rest.remove_prefix(std::max<ssize_t>(written, 0));
    }
    return true;
  };
  const bool is_whole = std::ranges::all_of(pieces, write_all) && (!is_durable || fsync(descriptor) == 0);
  return close(descriptor) == 0 && is_whole;
}

}  // namespace

void check_writable(const fs::path& path) {
  // Renaming onto a device or a pipe would replace it instead of writing to it.
  if (path.empty() || (fs::exists(path) && !fs::is_regular_file(path))) {
    throw Error("cannot write {}: it is not a regular file", path.string());
  }
  // Renaming would replace a read-only file too.
  if (fs::exists(path) && access(path.c_str(), W_OK) != 0) {
    throw Error("cannot write {}: {}", path.string(), std::strerror(errno));
  }
  check_parent(path);
}

void write_file(const fs::path& path, std::string_view bytes, Readers readers) {
  write_file(path, std::span(&bytes, 1), readers);
}

void write_file(const fs::path& path, std::span<const std::string_view> pieces, Readers readers) {
  check_writable(path);
  const fs::path target = fs::weakly_canonical(path);  // Writes through a symbolic link.
  const fs::path partial = target.parent_path() / fmt::format("tachy.{:08x}.partial", std::random_device()());
  const bool replaces = fs::exists(target);
  const mode_t mode = replaces || readers == Readers::owner ? S_IRUSR | S_IWUSR : DEFFILEMODE;
  const int descriptor = open(partial.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
  // Without the wait, a power cut could leave neither the old contents nor the new.
  if (descriptor < 0 || !write_and_close(descriptor, pieces, replaces) || !inherit_access(target, partial) ||
      rename(partial.c_str(), target.c_str()) != 0) {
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
    if (!inherit_access(real_folder(path), partial)) {
      throw Error("cannot write {}: {}", path.string(), std::strerror(errno));
    }
    fill(partial);
    fs::rename(partial, real_folder(path));
  } catch (...) {
    fs::remove_all(partial);
    throw;
  }
}

std::error_code create_private_folder(const fs::path& path) {
  std::error_code failure;
  if (std::error_code ignored; fs::create_directories(path, failure)) {
    fs::permissions(path, fs::perms::group_all | fs::perms::others_all, fs::perm_options::remove, ignored);
  }
  return failure;
}

}  // namespace tachy
