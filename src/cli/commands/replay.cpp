#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <set>
#include <sstream>

#include "cli/commands/commands.h"
#include "cli/recorded_run.h"
#include "cli/terminal.h"
#include "tasks/policy/metadata.h"
#include "tasks/policy/policy.h"
#include "tasks/policy/recording/recording.h"
#include "tools/accuracy/trial.h"

namespace tachy::cli {
namespace {

namespace fs = std::filesystem;

constexpr auto kRecording =
    Option::path("recording", "The folder of `serve --record`, or one file of it").mandatory().spelt("RECORDING");
constexpr auto kShow = Option::path("show", "Instead, write the images and prompts that the model saw here", "DIR");

// A run's precision is a name, and after it any overrides.
std::pair<Precision, std::vector<Override>> rounding_of(const RecordedRun& run) {
  std::istringstream words(run.precision);
  std::string word;
  words >> word;
  std::pair rounding(precision_named(word, "the recording's precision"), std::vector<Override>());
  while (words >> word) rounding.second.push_back(override_named(word));
  return rounding;
}

double error_limit_of(const RecordedRun& run) { return error_limit(std::apply(coarsest, rounding_of(run))); }

std::string engine_of(const RecordedRun& run) {
  const std::string calibration = run.calibration.empty() ? "" : " with calibration " + run.calibration;
  return fmt::format("tachy {} (build {}), {}, {}{}, {} kernels", run.version,
                     run.build.empty() ? "unknown" : run.build, run.device, run.precision, calibration, run.kernels);
}

// Counts verdicts, and keeps the largest difference of each dimension.
class Comparison {
 public:
  Comparison(RecordedRun replaying, const Processor& processor)
      : replaying_(std::move(replaying)), processor_(processor), worst_(processor.spec().action_width) {}

  void add(const std::string& name, const RecordedRun& run, const Record& record, const std::vector<float>& actions) {
    if (actions.size() != record.actions.size() || record.action_width() != std::ssize(worst_)) {
      throw Error("its actions are [{}, {}], and this policy's are not; replay it with the model that served it",
                  record.chunk, record.action_width());
    }
    const bool same_engine = engine_of(run) == engine_of(replaying_);
    if (!same_engine && std::exchange(last_engine_, engine_of(run)) != engine_of(run)) {
      notify("warning", fmt::format("recorded with {}, and replayed with {}; the bits may differ", engine_of(run),
                                    engine_of(replaying_)));
    }
    if (std::memcmp(actions.data(), record.actions.data(), actions.size() * sizeof(float)) == 0) {
      ++identical_;
      return;
    }
    const double error = measure(actions, record);
    const double limit = std::max(error_limit_of(run), error_limit_of(replaying_));
    const bool close = (record.batch > 1 || !same_engine) && error <= limit;
    ++(close ? close_ : different_);
    // A recording without a build is from a release that left them unrounded unless a robot file said otherwise.
    rounds_otherwise_ |=
        !close && run.build.empty() && std::ranges::any_of(processor_.spec().choices, [](const auto& choice) {
          return choice.starts_with("bf16_frequencies: true");
        });
    if (!close) print_line("{} differs: relative error {:.2e}, served in a batch of {}", name, error, record.batch);
  }

  void report() const {
    fmt::print("identical  {}\nclose      {}\ndifferent  {}\n", identical_, close_, different_);
    fmt::print("largest difference of each dimension, in robot units: {:.3g}\n", fmt::join(worst_, " "));
    if (different_ == 0) return;
    throw Error("{} of {} answers differ; {}", different_, identical_ + close_ + different_,
                rounds_otherwise_
                    ? "the release that recorded them did not round rotary frequencies to bf16 by default. To do as it "
                      "did, put \"bf16_frequencies\": false in a robot file"
                    : "check that the checkpoint, --robot, --tokenizer and --calibration are the server's");
  }

 private:
  // The relative L2 error of normalised actions. In robot units, one joint of a wide range would drown the others.
  double measure(const std::vector<float>& actions, const Record& record) {
    for (size_t i = 0; i < actions.size(); ++i) {
      double& worst = worst_[i % worst_.size()];
      worst = std::max(worst, std::abs(double{actions[i]} - record.actions[i]));
    }
    const auto normalized = [&](const std::vector<float>& sent) {
      return accuracy::Outputs{{processor_.normalize_actions(sent, record.observation.state)}};
    };
    return accuracy::relative_error(normalized(actions), normalized(record.actions));
  }

  RecordedRun replaying_;
  const Processor& processor_;
  std::string last_engine_;
  std::vector<double> worst_;
  int64_t identical_ = 0;
  int64_t close_ = 0;
  int64_t different_ = 0;
  bool rounds_otherwise_ = false;
};

void run_replay(const Invocation& call) {
  const EngineOptions options = call.engine();
  const std::vector<fs::path> files = run_files(*call.options.text(kRecording));
  const RecordedRun first = RecordingReader(files.front()).run();
  const auto model = call.source->open_as<PolicyModel>(call.options);
  Processor& processor = model->processor();
  processor.allow_every_risk();
  notify("using", summary_of(processor.spec()));
  if (const auto show = call.options.text(kShow)) {
    for_each_record(files, notify, [&](const std::string& name, const RecordedRun& /*run*/, const Record& record) {
      const fs::path folder = fs::path(*show) / name;
      write_what_was_seen(record.observation, processor, folder);
      print_line("{}", folder.string());
    });
    return;
  }

  // The server's own plan, so that nothing but the request is left to chance.
  EngineOptions engine = options;
  if (!options.precision) {
    const auto [precision, overrides] = rounding_of(first);
    if (!options.calibration) engine.precision = precision;
    if (options.overrides.empty()) engine.overrides = overrides;
  }
  Runner runner(engine, call.reporter);
  Policy policy(*model, runner, {.max_batch = first.max_batch});
  Comparison comparison(describe_run(call.source->name, runner, first.max_batch), processor);
  std::set<std::string> shown;
  notify("replaying", fmt::format("{} file{}", files.size(), files.size() == 1 ? "" : "s"));
  for_each_record(files, notify, [&](const std::string& name, const RecordedRun& run, const Record& record) {
    for (const std::string& warning : processor.warnings(record.observation)) {
      if (shown.insert(warning).second) notify("warning", warning);
    }
    comparison.add(name, run, record, policy.answer(record.observation).actions);
  });
  comparison.report();
}

}  // namespace

Command replay_command() {
  return {"replay",
          "Run recorded requests again, and compare the answers",
          run_replay,
          OptionTable{kRecording, kShow} + all_engine_options(),
          {Option::Use::load},
          &policy::kTask};
}

}  // namespace tachy::cli
