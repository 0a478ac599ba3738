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

// The server's own plan, so that nothing but the request is left to chance. A flag takes the place of its setting.
class Replayer {
 public:
  Replayer(const Invocation& call, PolicyModel& model, const RecordedRun& run)
      : settings_(settings_of(run)), runner_(engine_for(call.engine(), run), call.reporter) {
    model.processor().allow_every_risk();
    policy_.emplace(model, runner_, PolicyOptions{.max_batch = run.max_batch});
    run_ = describe_run(call.source->name, model.spec(), call.options, runner_, run.max_batch);
  }

  [[nodiscard]] bool suits(const RecordedRun& run) const { return settings_of(run) == settings_; }
  [[nodiscard]] const RecordedRun& run() const { return run_; }
  std::vector<float> answer(const Observation& observation) { return policy_->answer(observation).actions; }

 private:
  using Settings = std::tuple<std::string, int64_t, std::optional<ChunkingSettings::Mode>,
                              std::optional<ChunkingSettings::Schedule>, std::optional<float>>;

  static Settings settings_of(const RecordedRun& run) {
    return {run.precision, run.max_batch, run.rtc_mode, run.rtc_schedule, run.rtc_max_guidance};
  }

  static EngineOptions engine_for(EngineOptions options, const RecordedRun& run) {
    if (options.precision) return options;
    const auto [precision, overrides] = rounding_of(run);
    if (!options.calibration) options.precision = precision;
    if (options.overrides.empty()) options.overrides = overrides;
    return options;
  }

  Settings settings_;
  Runner runner_;
  std::optional<Policy> policy_;
  RecordedRun run_;
};

// Counts verdicts, and keeps the largest difference of each dimension.
class Comparison {
 public:
  explicit Comparison(Processor processor) : processor_(std::move(processor)), worst_(processor_.spec().action_width) {}

  void add(const std::string& name, const RecordedRun& run, const Record& record, Replayer& replayer) {
    const RecordedRun& replaying = replayer.run();
    const std::vector<float> actions = replayer.answer(record.observation);
    if (actions.size() != record.actions.size() || record.action_width() != std::ssize(worst_)) {
      throw Error("its actions are [{}, {}], and this policy's are not; replay it with the model that served it",
                  record.chunk, record.action_width());
    }
    const bool same_engine = engine_of(run) == engine_of(replaying);
    if (!same_engine && std::exchange(last_engine_, engine_of(run)) != engine_of(run)) {
      notify("warning", fmt::format("recorded with {}, and replayed with {}; the bits may differ", engine_of(run),
                                    engine_of(replaying)));
    }
    if (std::memcmp(actions.data(), record.actions.data(), actions.size() * sizeof(float)) == 0) {
      ++identical_;
      return;
    }
    const double error = measure(actions, record);
    const double limit = std::max(error_limit_of(run), error_limit_of(replaying));
    const bool close = (record.batch > 1 || !same_engine) && error <= limit;
    ++(close ? close_ : different_);
    // A recording without a build is from a release that left them unrounded unless a robot file said otherwise.
    rounds_otherwise_ |=
        !close && run.build.empty() && std::ranges::any_of(processor_.spec().choices, [](const auto& choice) {
          return choice.starts_with("bf16_frequencies: true");
        });
    if (close) return;
    print_line("{} differs: relative error {:.2e}, served by {} in a batch of {}", name, error, server_of(run),
               record.batch);
  }

  void report() const {
    fmt::print("identical  {}\nclose      {}\ndifferent  {}\n", identical_, close_, different_);
    fmt::print("largest difference of each dimension, in robot units: {:.3g}\n", fmt::join(worst_, " "));
    if (different_ == 0) return;
    throw Error(
        "{} of {} answers differ; {}", different_, identical_ + close_ + different_,
        rounds_otherwise_
            ? "the release that recorded them did not round rotary frequencies to bf16 by default. To do as it "
              "did, put \"bf16_frequencies\": false in a robot file"
            : "check that the checkpoint, --robot, --tokenizer, --calibration and any --rtc-* flags are the server's");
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

  Processor processor_;
  std::string last_engine_;
  std::vector<double> worst_;
  int64_t identical_ = 0;
  int64_t close_ = 0;
  int64_t different_ = 0;
  bool rounds_otherwise_ = false;
};

void run_replay(const Invocation& call) {
  const std::vector<fs::path> files = run_files(*call.options.text(kRecording));
  const auto model = call.source->open_as<PolicyModel>(call.options);
  Processor processor = model->processor();
  processor.allow_every_risk();
  notify("using", summary_of(processor.spec()));
  if (const auto show = call.options.text(kShow)) {
    for_each_record(files, notify,
                    [&](const std::string& name, const RecordingReader& /*reader*/, const Record& record) {
                      const fs::path folder = fs::path(*show) / name;
                      write_what_was_seen(record.observation, processor, folder);
                      print_line("{}", folder.string());
                    });
    return;
  }

  const ChunkingSettings own = model->spec().chunking;
  std::optional<Replayer> replayer;
  Comparison comparison(processor);
  std::set<std::string> shown;
  notify("replaying", fmt::format("{} file{}", files.size(), files.size() == 1 ? "" : "s"));
  for_each_record(files, notify, [&](const std::string& name, const RecordingReader& reader, const Record& record) {
    const RecordedRun& run = reader.run();
    if (!replayer || !replayer->suits(run)) {
      replayer.reset();
      model->set_chunking(run.chunking(own));
      replayer.emplace(call, *model, run);
    }
    for (const std::string& warning : processor.warnings(record.observation)) {
      if (shown.insert(warning).second) notify("warning", warning);
    }
    comparison.add(name, run, record, *replayer);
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
