#include "tasks/policy/recording/folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <random>

#include "core/error.h"
#include "core/write_file.h"

namespace tachy {
namespace {

namespace fs = std::filesystem;

// Rotation deletes whole files, and so about this part of the limit at a time.
constexpr int64_t kRotatedFiles = 10;

std::string random_id() {
  std::random_device device;
  return fmt::format("{:08x}{:08x}", device(), device());
}

// Servers that share a folder take their numbers in turn.
class FolderLock {
 public:
  explicit FolderLock(int descriptor) : descriptor_(descriptor) { flock(descriptor_, LOCK_EX); }
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;
  ~FolderLock() { flock(descriptor_, LOCK_UN); }

 private:
  int descriptor_;
};

}  // namespace

RecordingFolder::RecordingFolder(fs::path path, RecordingLimit limit, Log log)
    : path_(std::move(path)), limit_(limit), log_(std::move(log)), id_(random_id()), spare_(std::ssize(stop_head())) {
  const std::error_code failure = create_private_folder(path_);
  if (failure) throw Error("cannot record in {}: {}; expected a folder", path_.string(), failure.message());
  check_writable(run_file(path_, 1));
  descriptor_ = open(path_.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor_ < 0) throw Error("cannot record in {}: {}", path_.string(), std::strerror(errno));
}

RecordingFolder::~RecordingFolder() { close(descriptor_); }

RecordingUsage RecordingFolder::usage() const {
  RecordingUsage usage{bytes_, limit_.bytes.value_or(0), missing_};
  if (!is_full_) return usage;
  usage.has_stopped = has_stopped();
  usage.notice = fmt::format("the recording has reached its limit of {}, and {}", size_text(usage.limit),
                             usage.has_stopped ? "has stopped" : "keeps only the latest answers that fit");
  return usage;
}

fs::path RecordingFolder::place() const { return fs::read_symlink(fmt::format("/proc/self/fd/{}", descriptor_)); }

bool RecordingFolder::is_complete(const File& file, int64_t bytes) const {
  return limit_.when_full == RecordingLimit::WhenFull::rotate && limit_.bytes && file.records > 0 &&
         file.bytes + bytes > *limit_.bytes / kRotatedFiles;
}

RecordingFolder::File& RecordingFolder::add_file(std::string_view head) {
  const FolderLock lock(descriptor_);
  const fs::path folder = place();
  int64_t last = 0;
  for (const fs::path& file : fs::directory_iterator(folder)) last = std::max(last, run_number(file).value_or(0));
  const fs::path file = run_file(folder, last + 1);
  if (fs::exists(file)) throw Error("cannot record in {}: its files have used up the numbers", path_.string());
  write_file(file, head, Readers::owner);
  bytes_ += std::ssize(head);
  return files_.emplace_back(file.filename(), std::ssize(head));
}

bool RecordingFolder::make_room(int64_t bytes) {
  if (!limit_.bytes) return true;
  const int64_t allowed = *limit_.bytes - spare_ - bytes;
  if (limit_.when_full == RecordingLimit::WhenFull::stop) {
    if (!is_full_ && bytes_ > allowed) {
      reach_limit();
      add_file(stop_head());
    }
    return !is_full_;
  }
  if (bytes_ <= allowed) return true;
  reach_limit();
  int64_t pinned = 0;
  for (const File& file : files_) pinned += file.is_open ? file.bytes : 0;
  if (pinned > allowed) return false;
  while (bytes_ > allowed) {
    const auto oldest = std::ranges::find(files_, false, &File::is_open);
    delete_file(*oldest);
    bytes_ -= oldest->bytes;
    missing_ += oldest->records;
    files_.erase(oldest);
  }
  return true;
}

// The user may have moved it away to keep it, and another file may have its name by now. Only its head can tell.
void RecordingFolder::delete_file(const File& file) {
  const fs::path path = place() / file.name;
  std::optional<RecordingReader> reader;
  try {
    reader.emplace(path);
  } catch (const Error&) {
    return;
  }
  if (reader->run().recording != id_) return;
  fs::remove(path);
  // The blocks of a file are freed when it is last closed, which takes too long for a reply to wait.
  freeing_ = std::async(std::launch::async, [last = std::move(reader)]() mutable { last.reset(); });
}

std::string RecordingFolder::stop_head() const {
  return encode_head({.version = TACHY_VERSION, .recording = id_, .stopped_at = limit_.bytes});
}

void RecordingFolder::reach_limit() {
  if (is_full_.exchange(true)) return;
  log_("warning", usage().notice + "; see --record-limit and --record-when-full");
}

}  // namespace tachy
