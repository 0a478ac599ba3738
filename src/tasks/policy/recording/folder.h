#pragma once

#include <atomic>
#include <filesystem>
#include <future>
#include <list>
#include <mutex>
#include <string>

#include "tasks/policy/recording/limit.h"
#include "tasks/policy/recording/recording.h"

namespace tachy {

// How a recording stands against its limit.
struct RecordingUsage {
  int64_t bytes = 0;
  int64_t limit = 0;    // 0 without one.
  int64_t missing = 0;  // The answers that the limit has kept out, or has deleted.
  bool has_stopped = false;
  std::string notice;  // What the limit has done, or empty. It names no path, as clients see it.
};

// The files that one server writes to a folder, for all of its policies, and their limit. It never counts or touches
// another file. The files hold what the cameras saw, so only their owner may read them.
class RecordingFolder {
 public:
  // Creates the folder. Throws if it cannot write there, so that a caller can find out before long work.
  explicit RecordingFolder(std::filesystem::path path, RecordingLimit limit = {}, Log log = Reporter().log);
  RecordingFolder(const RecordingFolder&) = delete;
  RecordingFolder& operator=(const RecordingFolder&) = delete;
  ~RecordingFolder();

  // From any thread. It never waits for a write.
  [[nodiscard]] RecordingUsage usage() const;

 private:
  friend class Recorder;

  struct File {
    std::filesystem::path name;
    int64_t bytes = 0;
    int64_t records = 0;
    bool is_open = false;  // Then it is not deleted.
  };

  [[nodiscard]] bool has_stopped() const { return is_full_ && limit_.when_full == RecordingLimit::WhenFull::stop; }
  // Where the folder is now, as it may have been moved.
  [[nodiscard]] std::filesystem::path place() const;
  // Whether rotation ends the file before a record of this size.
  [[nodiscard]] bool is_complete(const File& file, int64_t bytes) const;
  // Of a last file, without records, which tells readers that the recording stopped.
  [[nodiscard]] std::string stop_head() const;

  // The caller of these holds the mutex.
  File& add_file(std::string_view head);
  // Whether that many more bytes may be written. If not, a recording that does not rotate stops here.
  bool make_room(int64_t bytes);
  void delete_file(const File& file);
  void reach_limit();

  const std::filesystem::path path_;
  const RecordingLimit limit_;
  const Log log_;
  const std::string id_;
  int descriptor_ = -1;

  std::mutex mutex_;
  std::list<File> files_;  // Oldest first.
  int64_t answers_ = 0;
  int64_t spare_;  // Room for the largest head stays free, so that one more file can always be started.
  std::future<void> freeing_;
  std::atomic<int64_t> bytes_ = 0;
  std::atomic<int64_t> missing_ = 0;
  std::atomic<bool> is_full_ = false;
};

}  // namespace tachy
