#include "tasks/policy/recording/recorder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "core/error.h"
#include "core/write_file.h"

namespace tachy {
namespace {

namespace fs = std::filesystem;

constexpr auto kDeleted = "its file has been deleted";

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
  const std::error_code failure = create_private_folder(folder);
  if (failure) throw Error("cannot record in {}: {}; expected a folder", folder.string(), failure.message());
  check_writable(run_file(folder, 1));
}

Recorder::Recorder(const fs::path& folder, const RecordedRun& run) {
  prepare_recording_folder(folder);
  const FolderLock lock(folder);
  int64_t last = 0;
  for (const fs::path& file : fs::directory_iterator(folder)) last = std::max(last, run_number(file).value_or(0));
  path_ = run_file(folder, last + 1);
  if (fs::exists(path_)) throw Error("cannot record in {}: its files have used up the numbers", folder.string());
  const std::string head = encode_head(run);
  write_file(path_, head, Readers::owner);
  size_ = std::ssize(head);
  descriptor_ = open(path_.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC);
  if (descriptor_ < 0) throw cannot_record(path_);
}

Recorder::~Recorder() { close(descriptor_); }

void Recorder::write(const Record& record) {
  const std::scoped_lock lock(mutex_);
  try {
    if (failure_ == nullptr) append(encode_record(record));
  } catch (const std::bad_alloc&) {
    failure_ = "out of memory";
  }
  check_file();
  if (failure_ == nullptr) return;
  ++unwritten_;
  throw Error("cannot record in {}: {}", path_.string(), failure_.load());
}

void Recorder::finish() {
  const std::scoped_lock lock(mutex_);
  if (fsync(descriptor_) != 0 && failure_ == nullptr) failure_ = std::strerror(errno);
  check_file();
  if (failure_ == nullptr) return;
  throw Error("the recording {} is incomplete: {}{}", path_.string(), failure_.load(),
              unwritten_ > 0 ? fmt::format("; answers since then: {}", unwritten_) : "");
}

std::string Recorder::trouble() const {
  const char* failure = failure_;
  if (struct stat file{}; failure == nullptr && fstat(descriptor_, &file) == 0 && file.st_nlink == 0)
    failure = kDeleted;
  return failure != nullptr ? fmt::format("the recording has stopped: {}", failure) : "";
}

void Recorder::append(std::string_view bytes) {
  while (failure_ == nullptr && !bytes.empty()) {
    const ssize_t written = ::write(descriptor_, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) failure_ = std::strerror(errno);
    if (written <= 0) continue;
    bytes.remove_prefix(written);
    size_ += written;
  }
}

// Writes to a file that has been deleted or emptied go on succeeding. One that has only been moved is still whole.
void Recorder::check_file() {
  if (failure_ != nullptr) return;
  if (struct stat file{}; fstat(descriptor_, &file) != 0) {
    failure_ = std::strerror(errno);
  } else if (file.st_nlink == 0) {
    failure_ = kDeleted;
  } else if (file.st_size != size_) {
    failure_ = "another program has changed its file";
  }
}

}  // namespace tachy
