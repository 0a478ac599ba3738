#pragma once

#include <atomic>
#include <filesystem>
#include <memory>
#include <string>

#include "tasks/policy/recording/folder.h"

namespace tachy {

// Appends one policy's records to new files of a folder, from any thread.
class Recorder {
 public:
  Recorder(std::shared_ptr<RecordingFolder> folder, RecordedRun run);
  Recorder(const std::filesystem::path& folder, const RecordedRun& run)
      : Recorder(std::make_shared<RecordingFolder>(folder), run) {}
  Recorder(const Recorder&) = delete;
  Recorder& operator=(const Recorder&) = delete;
  ~Recorder();

  // On return the record is with the kernel, and outlives this process, unless the limit has kept it out. If writing
  // fails this throws, and so does every later call, whose record would follow a part of one.
  void write(Record record);
  // Waits until the file is on the disk. Throws if writing has failed.
  void finish();

  // Why writing has failed, or empty. It names no path, as clients see it, and never waits for a write.
  [[nodiscard]] std::string trouble() const;
  // Of the whole folder. Reaching the limit is no trouble.
  [[nodiscard]] RecordingUsage usage() const { return folder_->usage(); }
  // Its first file, or the folder if the limit left no room for one.
  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

 private:
  void start_file();
  void keep(std::string_view record);
  void append(std::string_view bytes);
  void check_file();
  [[nodiscard]] std::string file_name() const;

  const std::shared_ptr<RecordingFolder> folder_;  // Its mutex guards the members below.
  std::string head_;
  std::filesystem::path path_;
  RecordingFolder::File* file_ = nullptr;
  std::atomic<int> descriptor_ = -1;  // It keeps its number from file to file, for `trouble`.
  int64_t unwritten_ = 0;             // Records.
  std::atomic<const char*> failure_ = nullptr;
};

}  // namespace tachy
