// Times FLUX from token ids on the host to 8-bit pixels on the host. Each picture encodes its prompt again.
#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "cli/picture_workload.h"
#include "cli/report.h"
#include "cli/terminal.h"
#include "core/percentile.h"

namespace tachy::cli {

void bench_pictures(const WorkloadArguments& arguments, const BenchArguments& bench, const EngineOptions& options) {
  PictureWorkload workload(arguments);
  const auto loading = Clock::now();
  const PictureModel model = workload.load(options);
  const double load_ms = ms_since(loading);
  Executor& executor = model.engine().executor();
  std::ignore = model.draw(workload.drawing(), no_progress);
  const Usage before = executor.usage();

  std::vector<double> text_ms;
  std::vector<double> step_ms;
  std::vector<double> decode_ms;
  std::vector<double> total_ms;
  while (std::ssize(total_ms) < bench.requests) {
    const auto start = Clock::now();
    std::vector<double> marks;  // When the first step starts, and when the last has ended.
    std::ignore = model.draw(workload.drawing(), [&](std::string_view task, int64_t done, int64_t total) {
      if (task == kDrawing && done % total == 0) marks.push_back(ms_since(start));
    });
    total_ms.push_back(ms_since(start));
    text_ms.push_back(marks[0]);
    step_ms.push_back((marks[1] - marks[0]) / static_cast<double>(workload.steps));
    decode_ms.push_back(total_ms.back() - marks[1]);
    show_progress("Timing pictures", std::ssize(total_ms), bench.requests);
  }
  const Usage after = executor.usage();

  const flux::TransformerConfig& blocks = workload.config.transformer;
  const auto median = [](const std::vector<double>& ms) { return rounded(percentile(ms, 50)); };
  nlohmann::ordered_json summary{{"device", after.device},
                                 {"precision", precision_name(model.engine().precision())},
                                 {"overrides", override_names(options)},
                                 {"blocks", fmt::format("{}+{}", blocks.double_blocks, blocks.single_blocks)},
                                 {"size", fmt::format("{}x{}", workload.task.size.width, workload.task.size.height)},
                                 {"tokens", workload.config.text.rows},
                                 {"steps", workload.steps},
                                 {"requests", bench.requests},
                                 {"text_ms", median(text_ms)},
                                 {"step_ms", median(step_ms)},
                                 {"decode_ms", median(decode_ms)},
                                 {"total_s", rounded(median(total_ms) / 1e3)}};
  add_usage(summary, before, after, load_ms);

  std::vector<Profile> profiles;  // The step's first.
  if (bench.profile || bench.trace) {
    workload.steps = 1;
    const auto profile = [&](size_t entry) {
      const auto place = entry == PictureModel::kStep ? profiles.begin() : profiles.end();
      profiles.insert(place, {&model.engine().plan().entries[entry], executor.profile(entry)});
    };
    model.draw(workload.drawing(), executor, profile, no_progress);
  }
  report(summary, profiles, bench);
}

}  // namespace tachy::cli
