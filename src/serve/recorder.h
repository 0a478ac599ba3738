#pragma once

#include <atomic>
#include <filesystem>
#include <mutex>

#include "serve/recording.h"

namespace tachy::serve {

// Creates the folder. Throws if a recorder could not write there, so that a caller can find out before long work.
void prepare_recording_folder(const std::filesystem::path& folder);

// Appends to a new run's file in a folder, from any thread. It never touches a file that is there already.
class Recorder {
 public:
  Recorder(const std::filesystem::path& folder, const Run& run);
  Recorder(const Recorder&) = delete;
  Recorder& operator=(const Recorder&) = delete;
  ~Recorder();

  // On return the record is with the kernel, and outlives this process. If it cannot be written this throws, and later
  // calls do nothing: they would follow a part of a record.
  void write(const Record& record);

  [[nodiscard]] bool working() const { return working_; }
  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
  int descriptor_ = -1;
  std::mutex mutex_;
  std::atomic<bool> working_ = true;
};

}  // namespace tachy::serve
