// Goes through the files of a recording, and finds what they lack.
#include <algorithm>
#include <map>

#include "core/error.h"
#include "tasks/policy/recording/limit.h"
#include "tasks/policy/recording/recording.h"

namespace tachy {
namespace {

namespace fs = std::filesystem;

// What some files hold of one server's answers.
struct Coverage {
  fs::path first_file;
  int64_t records = 0;
  int64_t last_number = 0;
  std::optional<int64_t> stopped_at;

  void warn_of_gaps(const Log& log) const {
    if (records < last_number) {
      log("warning", fmt::format("the recording in {} lacks {} of its server's first {} answers: the size limit has "
                                 "removed them, or they are in other files",
                                 first_file.string(), last_number - records, last_number));
    }
    if (stopped_at) {
      log("warning", fmt::format("the recording in {} stopped at its limit of {}, and lacks all later answers",
                                 first_file.string(), size_text(*stopped_at)));
    }
  }
};

}  // namespace

void for_each_record(const std::vector<fs::path>& files, const Log& log, const RecordVisitor& visit) {
  int64_t total = 0;
  std::map<std::string, Coverage> recordings;
  for (const fs::path& file : files) {
    // A server that rotates may have deleted it since the folder was listed.
    if (files.size() > 1 && !fs::exists(fs::symlink_status(file))) continue;
    RecordingReader reader(file);
    const RecordedRun& run = reader.run();
    Coverage& coverage = recordings.try_emplace(run.recording, Coverage{file}).first->second;
    if (run.stopped_at) coverage.stopped_at = run.stopped_at;
    int64_t place = 0;
    for (RecordingReader before = reader; const auto record = reader.next(); before = reader) {
      const std::string name = fmt::format("{}/{:06}", file.stem().string(), ++place);
      try {
        visit(name, before, *record);
      } catch (const Error& error) {
        if (!record->name.empty()) throw Error("{} of {}: {}", record->name, run.source, error.what());
        throw Error("record {}, served by {}: {}", name, run.model, error.what());
      }
      if (!run.recording.empty()) coverage.last_number = std::max(coverage.last_number, record->number);
    }
    coverage.records += place;
    total += place;
    if (reader.cut_short()) {
      log("warning", fmt::format("{} ends in an unfinished record, which is left out", file.string()));
    }
  }
  for (const auto& [id, coverage] : recordings) coverage.warn_of_gaps(log);
  if (total == 0)
    throw Error("the recording holds no record; its server answered no request, or its limit left room for none");
}

}  // namespace tachy
