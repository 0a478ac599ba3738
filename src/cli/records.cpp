#include "cli/records.h"

#include "cli/terminal.h"
#include "core/error.h"

namespace tachy::cli {

namespace fs = std::filesystem;

void for_each_record(const std::vector<fs::path>& files, const Visit& visit) {
  int64_t total = 0;
  for (const fs::path& file : files) {
    serve::RecordingReader reader(file);
    for (int64_t number = 1; const auto record = reader.next(); ++number, ++total) {
      const std::string name = fmt::format("{}/{:06}", file.stem().string(), number);
      try {
        visit(name, reader.run(), *record);
      } catch (const Error& error) {
        throw Error("record {}, served by {}: {}", name, reader.run().model, error.what());
      }
    }
    if (reader.cut_short()) {
      notify("warning", fmt::format("{} ends in an unfinished record, which is left out", file.string()));
    }
  }
  if (total == 0) throw Error("the recording holds no record; its server answered no request");
}

}  // namespace tachy::cli
