#include "io/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <vector>

#include "core/error.h"

namespace tachy::io {

namespace fs = std::filesystem;

namespace {

std::vector<fs::path> outputs;

void refuse_output(const fs::path& path) {
  for (const fs::path& output : outputs) {
    if (std::error_code absent; !fs::equivalent(path, output, absent)) continue;
    throw Error("the output {} would overwrite the input {}; write to another file", output.string(), path.string());
  }
}

}  // namespace

void mark_as_output(const fs::path& path) { outputs.push_back(path); }

MappedFile map_file(const fs::path& path) {
  refuse_output(path);
  const auto unreadable = [&](const char* reason) { return Error("cannot read {}: {}", path.string(), reason); };
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) throw unreadable(std::strerror(errno));
  if (!S_ISREG(status.st_mode)) throw unreadable("it is not a regular file");
  if (status.st_size == 0) throw unreadable("it is empty");

  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) throw unreadable(std::strerror(errno));
  const auto size = static_cast<size_t>(status.st_size);
  void* address = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor, 0);
  const int failure = errno;
  close(descriptor);
  if (address == MAP_FAILED) throw unreadable(std::strerror(failure));

  MappedFile file{{static_cast<std::byte*>(address), [size](std::byte* start) { munmap(start, size); }}, size};
  if (file.bytes().starts_with("version https://git-lfs")) {
    throw Error("{} is a Git LFS pointer, not the file itself; run `git lfs pull` in its folder", path.string());
  }
  return file;
}

}  // namespace tachy::io
