#pragma once

#include <atomic>
#include <filesystem>
#include <mutex>
#include <string>

#include "tasks/policy/recording/recording.h"

namespace tachy {

// Creates the folder. Throws if a recorder could not write there, so that a caller can find out before long work.
void prepare_recording_folder(const std::filesystem::path& folder);

// Appends to a new run's file in a folder, from any thread. It never touches a file that is there already. The file
// holds what the cameras saw, so only its owner may read it.
class Recorder {
 public:
  Recorder(const std::filesystem::path& folder, const RecordedRun& run);
  Recorder(const Recorder&) = delete;
  Recorder& operator=(const Recorder&) = delete;
  ~Recorder();

  // On return the record is with the kernel, and outlives this process. If it cannot be kept this throws, and so does
  // every later call, whose record would follow a part of one.
  void write(const Record& record);
  // Waits until the file is on the disk. Throws unless it holds every record.
  void finish();

  // Why no more records are kept, or empty. It names no path, as clients see it, and never waits for a write.
  [[nodiscard]] std::string trouble() const;
  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

 private:
  void append(std::string_view bytes);
  void check_file();

  std::filesystem::path path_;
  int descriptor_ = -1;
  std::mutex mutex_;
  int64_t size_ = 0;
  int64_t unwritten_ = 0;  // Records.
  std::atomic<const char*> failure_ = nullptr;
};

}  // namespace tachy
