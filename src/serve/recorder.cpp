#include "serve/recorder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "core/error.h"
#include "core/write_file.h"

namespace tachy::serve {
namespace {

namespace fs = std::filesystem;

Error cannot_record(const fs::path& path) {
  return Error("cannot record in {}: {}", path.string(), std::strerror(errno));
}

// Servers that share a folder take their numbers in turn.
class FolderLock {
 public:
  explicit FolderLock(const fs::path& folder) : descriptor_(open(folder.c_str(), O_RDONLY | O_CLOEXEC)) {
    if (descriptor_ < 0) throw cannot_record(folder);
    flock(descriptor_, LOCK_EX);
  }
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;
  ~FolderLock() { close(descriptor_); }

 private:
  int descriptor_;
};

}  // namespace

void prepare_recording_folder(const fs::path& folder) {
  std::error_code failure;
  fs::create_directories(folder, failure);
  if (failure) throw Error("cannot record in {}: {}; expected a folder", folder.string(), failure.message());
  check_writable(run_file(folder, 1));
}

Recorder::Recorder(const fs::path& folder, const Run& run) {
  prepare_recording_folder(folder);
  const FolderLock lock(folder);
  int64_t last = 0;
  for (const fs::path& file : fs::directory_iterator(folder)) last = std::max(last, run_number(file).value_or(0));
  path_ = run_file(folder, last + 1);
  if (fs::exists(path_)) throw Error("cannot record in {}: its files have used up the numbers", folder.string());
  write_file(path_, encode_head(run));
  descriptor_ = open(path_.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC);
  if (descriptor_ < 0) throw cannot_record(path_);
}

Recorder::~Recorder() {
  fsync(descriptor_);
  close(descriptor_);
}

void Recorder::write(const Record& record) {
  if (!working_) return;
  const std::string bytes = encode_record(record);
  const std::scoped_lock lock(mutex_);
  for (std::string_view rest = bytes; working_ && !rest.empty();) {
    const ssize_t written = ::write(descriptor_, rest.data(), rest.size());
    if (written < 0 && errno != EINTR) {
      working_ = false;
      throw cannot_record(path_);
    }
    rest.remove_prefix(std::max<ssize_t>(written, 0));
  }
}

}  // namespace tachy::serve
