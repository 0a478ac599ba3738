#include "cli/records.h"

#include <algorithm>
#include <cmath>

#include "accuracy/trial.h"
#include "cli/terminal.h"
#include "core/error.h"
#include "serve/printable.h"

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
        throw Error("record {}, served by {}: {}", name, serve::printable(reader.run().model),
                    serve::printable(error.what()));
      }
    }
    if (reader.cut_short()) {
      notify("warning", fmt::format("{} ends in an unfinished record, which is left out", file.string()));
    }
  }
  if (total == 0) throw Error("the recording holds no record; its server answered no request");
}

Samples read_samples(const fs::path& recording, size_t count, const Processor& processor) {
  const std::vector<fs::path> files = serve::run_files(recording);
  size_t total = 0;
  for (const fs::path& file : files) {
    for (serve::RecordingReader reader(file); reader.next();) ++total;
  }
  const std::vector<size_t> chosen = accuracy::spread(count, total);
  Samples samples;
  size_t index = 0;
  for_each_record(files, [&](const std::string& name, const serve::Run& /*run*/, const serve::Record& record) {
    if (!std::ranges::binary_search(chosen, index++)) return;
    std::ignore = processor.prepare(record.observation);
    if (record.action_width() != processor.spec().action_width ||
        !std::ranges::all_of(record.actions, [](float value) { return std::isfinite(value); })) {
      throw Error("its actions are not [{}, {}] finite numbers, as this policy's are", processor.spec().settings.chunk,
                  processor.spec().action_width);
    }
    for (const std::string& warning : processor.warnings(record.observation)) {
      if (std::ranges::count(samples.warnings, warning) == 0) notify("warning", samples.warnings.emplace_back(warning));
    }
    samples.names.push_back(name);
    samples.observations.push_back(record.observation);
    samples.actions.push_back(record.actions);
  });
  return samples;
}

}  // namespace tachy::cli
