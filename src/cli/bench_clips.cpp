// Times Cosmos3 from decoded frames on the host to actions on the host. Each clip has a new caption.
#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "cli/clip_workload.h"
#include "cli/report.h"
#include "cli/terminal.h"
#include "core/percentile.h"

namespace tachy::cli {

void bench_clips(const WorkloadArguments& arguments, const BenchArguments& bench, const EngineOptions& options) {
  ClipWorkload workload(arguments);
  const auto loading = Clock::now();
  ClipModel model = workload.load(options);
  const double load_ms = ms_since(loading);
  Executor& executor = model.engine().executor();
  model.answer(workload.request());
  const Usage before = executor.usage();

  std::vector<double> fit_ms;
  std::vector<double> denoise_ms;
  std::vector<double> total_ms;
  while (std::ssize(total_ms) < bench.requests) {
    const auto start = Clock::now();
    const ClipRequest& request = workload.request();
    fit_ms.push_back(ms_since(start));
    denoise_ms.push_back(model.answer(request).denoise_ms);
    total_ms.push_back(ms_since(start));
    show_progress("Timing clips", std::ssize(total_ms), bench.requests);
  }
  const Usage after = executor.usage();

  const ClipShape& shape = workload.task.shape;
  const std::vector<int64_t>& steps = workload.task.computed_steps;
  const auto median_s = [](const std::vector<double>& ms) { return rounded(percentile(ms, 50) / 1e3); };
  nlohmann::ordered_json summary{{"device", after.device},
                                 {"precision", precision_name(model.engine().precision())},
                                 {"overrides", override_names(options)},
                                 {"layers", workload.config.depth},
                                 {"clip", fmt::format("{}x{}x{}", shape.frames, shape.height, shape.width)},
                                 {"computed_steps", steps.empty() ? kClipSteps : std::ssize(steps)},
                                 {"requests", bench.requests},
                                 {"fit_s", median_s(fit_ms)},
                                 {"denoise_s", median_s(denoise_ms)},
                                 {"total_s", median_s(total_ms)}};
  add_usage(summary, before, after, load_ms);

  std::vector<Profile> profiles;  // The sampler's first.
  if (bench.profile || bench.trace) {
    model.answer(workload.request(), executor, [&](size_t entry) {
      profiles.insert(profiles.begin(), {&model.engine().plan().entries[entry], executor.profile(entry)});
    });
  }
  report(summary, profiles, bench);
}

}  // namespace tachy::cli
