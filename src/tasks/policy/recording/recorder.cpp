#include "tasks/policy/recording/recorder.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "core/error.h"

namespace tachy {
namespace {

constexpr auto kDeleted = "its file has been deleted";

}  // namespace

Recorder::Recorder(std::shared_ptr<RecordingFolder> folder, RecordedRun run)
    : folder_(std::move(folder)), path_(folder_->path_) {
  run.recording = folder_->id_;
  head_ = encode_head(run);
  const std::scoped_lock lock(folder_->mutex_);
  folder_->spare_ = std::max(folder_->spare_, std::ssize(head_));
  if (!folder_->make_room(std::ssize(head_))) return;
  start_file();
  path_ /= file_->name;
}

Recorder::~Recorder() {
  if (file_ == nullptr) return;
  close(descriptor_);
  const std::scoped_lock lock(folder_->mutex_);
  file_->is_open = false;
}

void Recorder::write(Record record) {
  const std::scoped_lock lock(folder_->mutex_);
  record.number = ++folder_->answers_;
  try {
    if (failure_ == nullptr) keep(encode_record(record));
  } catch (const std::bad_alloc&) {
    failure_ = "out of memory";
  } catch (const std::exception& error) {
    folder_->log_("error", error.what());
    failure_ = "a file cannot be created or deleted in its folder";
  }
  if (failure_ == nullptr) return;
  ++unwritten_;
  throw Error("cannot record in {}: {}", file_name(), failure_.load());
}

void Recorder::finish() {
  // Another policy's records must not wait for the disk.
  const int unsynced = descriptor_ >= 0 && fsync(descriptor_) != 0 ? errno : 0;
  const std::scoped_lock lock(folder_->mutex_);
  if (unsynced != 0 && failure_ == nullptr) failure_ = std::strerror(unsynced);
  check_file();
  if (failure_ == nullptr) return;
  throw Error("the recording {} is incomplete: {}{}", file_name(), failure_.load(),
              unwritten_ > 0 ? fmt::format("; answers since then: {}", unwritten_) : "");
}

std::string Recorder::trouble() const {
  const char* failure = failure_;
  if (struct stat file{};
      failure == nullptr && !folder_->has_stopped() && fstat(descriptor_, &file) == 0 && file.st_nlink == 0)
    failure = kDeleted;
  return failure != nullptr ? fmt::format("the recording has stopped: {}", failure) : "";
}

void Recorder::start_file() {
  RecordingFolder::File& next = folder_->add_file(head_);
  const int opened = openat(folder_->descriptor_, next.name.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC);
  if (opened < 0) throw Error("cannot record in {}: {}", folder_->path_.string(), std::strerror(errno));
  if (file_ == nullptr) {
    descriptor_ = opened;
  } else {
    dup3(opened, descriptor_, O_CLOEXEC);
    close(opened);
    file_->is_open = false;
  }
  file_ = &next;
  file_->is_open = true;
}

void Recorder::keep(std::string_view record) {
  check_file();
  if (failure_ != nullptr) return;
  if (file_ == nullptr && folder_->make_room(std::ssize(head_))) start_file();
  // This head takes the spare room, until the complete file can be deleted.
  if (file_ != nullptr && folder_->is_complete(*file_, std::ssize(record)) && folder_->make_room(0)) start_file();
  if (file_ == nullptr || !folder_->make_room(std::ssize(record))) {
    ++folder_->missing_;
    return;
  }
  append(record);
  ++file_->records;
  check_file();
}

void Recorder::append(std::string_view bytes) {
  while (failure_ == nullptr && !bytes.empty()) {
    const ssize_t written = ::write(descriptor_, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) failure_ = std::strerror(errno);
    if (written <= 0) continue;
    bytes.remove_prefix(written);
    file_->bytes += written;
    folder_->bytes_ += written;
  }
}

// Writes to a file that has been deleted or emptied go on succeeding. One that has only been moved is still whole.
// Once the recording has stopped at its limit, its files are the user's to take away.
void Recorder::check_file() {
  if (failure_ != nullptr || file_ == nullptr || folder_->has_stopped()) return;
  if (struct stat file{}; fstat(descriptor_, &file) != 0) {
    failure_ = std::strerror(errno);
  } else if (file.st_nlink == 0) {
    failure_ = kDeleted;
  } else if (file.st_size != file_->bytes) {
    failure_ = "another program has changed its file";
  }
}

std::string Recorder::file_name() const { return file_ != nullptr ? folder_->path_ / file_->name : folder_->path_; }

}  // namespace tachy
