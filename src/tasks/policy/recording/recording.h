// Recordings: what a server was asked, and what it answered. docs/guides/recordings.md defines the format.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tasks/policy/processing/processor.h"

namespace tachy {

// What answered the requests of one file.
struct RecordedRun {
  std::string version;  // Of tachy.
  std::string model;    // As the user named it.
  std::string device;
  std::string precision;
  std::string kernels;
  int64_t max_batch = 1;
  std::string calibration;  // Its digest, if there was one.
  std::string build;        // A digest of all else that decides an answer's bits. Empty if that is not known.
  std::string source;       // The name of the data that its records were copied from. A server writes none.
  std::string recording;    // The same in all files that one server wrote, until it ended.
  std::string policy;       // JSON: its cameras, its joints and so on. Only Python reads it.
  // The options that it was given, if any.
  std::optional<ChunkingSettings::Mode> rtc_mode;
  std::optional<ChunkingSettings::Schedule> rtc_schedule;
  std::optional<float> rtc_max_guidance;
  std::optional<int64_t> stopped_at;  // The limit in bytes, if all that the file does is to say so.

  // The policy's `own` settings, with those options in their place.
  [[nodiscard]] ChunkingSettings chunking(const ChunkingSettings& own) const;
};

struct Record {
  int64_t time_ns = 0;     // When the request arrived, since 1970.
  int64_t connection = 0;  // Counts from 1 in each run, and so tells its robots apart.
  std::string request_id;
  Observation observation;     // With the noise that was used, given or not.
  std::vector<float> actions;  // [chunk, action_width] in robot units.
  int64_t chunk = 0;
  int64_t batch = 1;  // How many requests shared its launch.
  // Of a copied record: what its source calls it, and its episode and frame if that is a data set.
  std::string name;
  std::vector<std::pair<std::string, int64_t>> place;
  int64_t number = 0;  // Its server's answers count from 1, whether or not they are kept. 0 if it is not known.
  std::optional<int64_t> noise_rows;  // If not the chunk's.

  [[nodiscard]] int64_t action_width() const { return std::ssize(actions) / chunk; }
};

// The flags that give these settings.
std::string chunking_flags(const ChunkingSettings& chunking);

// A file is its head, then any number of records.
std::string encode_head(const RecordedRun& run);
std::string encode_record(const Record& record);

// The number in the name of a run's file, such as 12 for "000012.tachy"; nothing for any other file.
std::optional<int64_t> run_number(const std::filesystem::path& file);
std::filesystem::path run_file(const std::filesystem::path& folder, int64_t number);
// The files of a folder, oldest first, or else the one file that `path` is. Throws if there is none.
std::vector<std::filesystem::path> run_files(const std::filesystem::path& path);

// Reads one run's file as it was when it was opened, so a server may still be writing it, or delete it. It takes memory
// for one record, and needs no policy. A copy is cheap, and goes on from the same place.
class RecordingReader {
 public:
  explicit RecordingReader(const std::filesystem::path& path);

  [[nodiscard]] const RecordedRun& run() const;
  // Nothing at the end. Throws if the record is damaged.
  std::optional<Record> next();
  // After the end: whether the start of an unfinished record is left over, as when the server was killed.
  [[nodiscard]] bool cut_short() const;

 private:
  struct File;

  std::optional<std::string> next_block();

  std::shared_ptr<File> file_;
  uint64_t offset_ = 0;
};

// A record's name is its file's and its place there, such as "000001/000042". The reader stands just before it.
using RecordVisitor = std::function<void(const std::string& name, const RecordingReader& reader, const Record& record)>;
// An error of `visit` gets the record's name. Warns of the answers that the files lack. Throws if there is no record.
void for_each_record(const std::vector<std::filesystem::path>& files, const Log& log, const RecordVisitor& visit);

// Writes an observation as the model gets it: each camera's scaled and padded image as N-KEY.png, numbered in the
// model's order (earlier ticks first), and any tokens' text as prompt.txt. Needs no weights.
void write_what_was_seen(const Observation& observation, const Processor& processor,
                         const std::filesystem::path& folder);

}  // namespace tachy
