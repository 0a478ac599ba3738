#include <fmt/core.h>

#include <algorithm>
#include <functional>
#include <nlohmann/json.hpp>
#include <numeric>

#include "cli/clip_workload.h"
#include "cli/commands.h"
#include "cli/language_workload.h"
#include "cli/picture_workload.h"
#include "cli/report.h"
#include "cli/terminal.h"
#include "cli/workload.h"
#include "core/error.h"
#include "core/percentile.h"
#include "core/write_file.h"
#include "tasks/policy/policy.h"
#include "tools/profile.h"

namespace tachy::cli {
namespace {

// A loaded model and its requests, all made before any is timed.
struct Trial {
  const ActionModel* model = nullptr;
  double load_ms = 0;
  size_t batch = 1;
  std::vector<ActionRequest> requests;                 // Whole batches.
  std::function<std::vector<Outcome>(size_t)> answer;  // The batch that starts at this request.

  void serve(size_t index) const {
    for (const Outcome& outcome : answer(index * batch)) {
      if (outcome.actions.empty()) throw Error("{}", outcome.error);
    }
  }
};

struct Result {
  std::vector<double> ms;  // Of each batch, sorted.
  Usage before;
  Usage after;
  size_t fewest_tokens = 0;
  size_t most_tokens = 0;
  int64_t kernels = 0;
  Profile profile;  // Of the batch with the longest request.
};

Result measure(const Trial& trial) {
  constexpr size_t kMaxWarmUp = 20;  // Long enough for a GPU's clock to rise.
  const Engine& engine = trial.model->engine();
  const size_t count = trial.requests.size() / trial.batch;
  // The warm-up is counted too, or it could hide what a first request compiles.
  Result result{.before = engine.executor().usage()};
  for (size_t i = std::clamp<size_t>(count / 10, 1, kMaxWarmUp); i > 0; --i) trial.serve(count - i);
  for (size_t i = 0; i < count; ++i) {
    const auto start = Clock::now();
    trial.serve(i);
    result.ms.push_back(ms_since(start));
    show_progress("Timing", std::ssize(result.ms), static_cast<int64_t>(count));
  }
  result.after = engine.executor().usage();
  std::ranges::sort(result.ms);

  const auto [shortest, longest] = std::ranges::minmax_element(
      trial.requests, {}, [](const ActionRequest& request) { return request.tokens.size(); });
  result.fewest_tokens = shortest->tokens.size();
  result.most_tokens = longest->tokens.size();
  const size_t first = (longest - trial.requests.begin()) / trial.batch * trial.batch;
  const size_t entry =
      trial.model->write_inputs(std::span(trial.requests).subspan(first, trial.batch), engine.executor());
  result.kernels = engine.executor().kernel_count(entry);
  result.profile = {&engine.plan().entries[entry], engine.executor().profile(entry)};
  return result;
}

nlohmann::ordered_json summarize(const Trial& trial, const Result& result) {
  const Frame& frame = trial.requests.front().frames.front();
  const double seconds = std::reduce(result.ms.begin(), result.ms.end()) / 1e3;
  nlohmann::ordered_json stages;
  for (const auto& [stage, ms] : result.profile.stages_ms()) stages[stage] = rounded(ms);
  nlohmann::ordered_json summary{{"device", result.after.device},
                                 {"precision", precision_name(trial.model->engine().precision())},
                                 {"overrides", override_names(trial.model->options())},
                                 {"views", trial.requests.front().frames.size()},
                                 {"frame", fmt::format("{}x{}", frame.width, frame.height)},
                                 {"min_tokens", result.fewest_tokens},
                                 {"max_tokens", result.most_tokens},
                                 {"chunk", trial.model->config().chunk},
                                 {"continued", !trial.requests.front().previous.empty()},
                                 {"batch", trial.batch},
                                 {"requests", trial.requests.size()},
                                 {"requests_per_s", rounded(static_cast<double>(trial.requests.size()) / seconds)},
                                 {"min_ms", rounded(result.ms.front())},
                                 {"p50_ms", rounded(percentile(result.ms, 50))},
                                 {"p99_ms", rounded(percentile(result.ms, 99))},
                                 {"max_ms", rounded(result.ms.back())},
                                 {"stages_ms", stages},
                                 {"kernels", result.kernels}};
  add_usage(summary, result.before, result.after, trial.load_ms);
  return summary;
}

void run(const Trial& trial, const BenchArguments& bench) {
  const Result result = measure(trial);
  report(summarize(trial, result), {result.profile}, bench);
}

void bench_random_weights(const WorkloadArguments& arguments, const BenchArguments& bench,
                          const EngineOptions& options) {
  const Workload workload(arguments);
  const RequestRange& range = workload.range;
  RandomInputs inputs(arguments, workload);

  const auto start = Clock::now();
  ActionModel model = workload.load(options);
  Trial trial{&model, ms_since(start), static_cast<size_t>(range.max_batch)};
  while (std::ssize(trial.requests) < round_up(bench.requests, range.max_batch)) {
    trial.requests.push_back(inputs.request(range.max_cameras, inputs.between(range.min_tokens, range.max_tokens)));
  }
  trial.answer = [&](size_t first) {
    return model.act_together(std::span(trial.requests).subspan(first, trial.batch));
  };
  run(trial, bench);
}

void bench_checkpoint(const WorkloadArguments& arguments, const BenchArguments& bench, const EngineOptions& options) {
  Processor processor = open_policy(arguments.model, arguments.source);
  processor.allow_every_risk();
  const Workload workload(arguments, Workload::Lengths::all);
  const RequestRange& range = workload.range;
  RandomInputs inputs(arguments, workload);

  const auto start = Clock::now();
  Policy policy(processor, options, show_progress, {range.max_batch});
  Trial trial{&policy.model(), ms_since(start), static_cast<size_t>(range.max_batch)};
  std::vector<Observation> observations;
  while (std::ssize(observations) < round_up(bench.requests, range.max_batch)) {
    const int64_t tokens = inputs.between(range.min_tokens, range.max_tokens);
    observations.push_back(inputs.observation(processor, range.max_cameras, tokens));
    trial.requests.push_back(processor.prepare(observations.back()));
  }
  trial.answer = [&](size_t first) { return policy.act_together(std::span(observations).subspan(first, trial.batch)); };
  run(trial, bench);
}

}  // namespace

void bench(const WorkloadArguments& arguments, BenchArguments bench, const EngineOptions& options) {
  if (arguments.model == "quant") return bench_quant(bench.json, options);
  if (bench.trace) check_writable(*bench.trace);
  const bool is_slow = is_picture_workload(arguments.model) || is_clip_workload(arguments.model);
  if (bench.requests == 0) bench.requests = is_slow ? 5 : 200;
  if (is_picture_workload(arguments.model)) {
    bench_pictures(arguments, bench, options);
  } else if (is_clip_workload(arguments.model)) {
    bench_clips(arguments, bench, options);
  } else if (is_language_workload(arguments.model)) {
    bench_language(arguments, bench, options);
  } else if (is_random_model(arguments.model)) {
    bench_random_weights(arguments, bench, options);
  } else {
    bench_checkpoint(arguments, bench, options);
  }
}

}  // namespace tachy::cli
