#include "cli/demo.h"

#include <fmt/core.h>

#include <chrono>
#include <nlohmann/json.hpp>

#include "cli/serve.h"
#include "cli/terminal.h"
#include "core/percentile.h"
#include "core/write_file.h"
#include "demo/animation.h"
#include "tasks/policy/recording/recorder.h"

namespace tachy::cli {
namespace {

constexpr double kChance = 1.0 / (demo::kBlockNames.size() * demo::kZoneNames.size());

struct Score {
  int64_t episodes = 0;
  int64_t successes = 0;
  int64_t saturated = 0;
  std::vector<double> times_ms;
};

void print(const Score& score, const serve::Run& run, const DemoArguments& arguments) {
  const size_t requests = score.times_ms.size();
  const double p50 = percentile(score.times_ms, 50);
  const double p99 = percentile(score.times_ms, 99);
  const double rate = static_cast<double>(score.successes) / static_cast<double>(score.episodes);
  const auto [low, high] = demo::confidence_interval(score.successes, score.episodes);
  if (arguments.json) {
    const nlohmann::ordered_json json{
        {"success_rate", rate},         {"interval", {low, high}}, {"successes", score.successes},
        {"episodes", score.episodes},   {"seed", arguments.seed},  {"requests", requests},
        {"saturated", score.saturated}, {"p50_ms", p50},           {"p99_ms", p99},
        {"precision", run.precision},   {"device", run.device}};
    return fmt::print("{}\n", json.dump(2));
  }
  fmt::print("A toy: a tiny π0.5, trained to carry the named block to the named zone of a simulated table.\n");
  fmt::print("success    {} of {} episodes: {:.1f}% (95% interval {:.1f} to {:.1f}%; chance is {:.0f}%)\n",
             score.successes, score.episodes, 100 * rate, 100 * low, 100 * high, 100 * kChance);
  fmt::print("latency    p50 {:.2f} ms, p99 {:.2f} ms, over {} requests in {} on {}\n", p50, p99, requests,
             run.precision, run.device);
  if (!run.calibration.empty()) fmt::print("saturated  {} requests\n", score.saturated);
  print_line("animation  {} (open it in a browser)", arguments.out);
}

}  // namespace

void run_demo(const DemoArguments& arguments, const EngineOptions& options) {
  const demo::Goal asked = arguments.prompt ? demo::goal_of(*arguments.prompt) : demo::Goal{};
  check_writable(arguments.out);
  if (arguments.record) serve::prepare_recording_folder(*arguments.record);
  Processor processor = open_policy(arguments.model ? *arguments.model : demo_folder().string(), {});
  processor.allow_every_risk();  // The robot is simulated, and the score shows any harm.
  Policy policy(std::move(processor), options, show_progress);
  const serve::Run run = describe_run(arguments.model.value_or(kDemo), policy, 1);
  const auto recorder = arguments.record ? std::make_unique<serve::Recorder>(*arguments.record, run) : nullptr;

  const PolicySpec& spec = policy.processor().spec();
  Score score;
  const auto act = [&](const Observation& observation) {
    const auto arrival = std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch());
    const auto start = std::chrono::steady_clock::now();
    const Outcome outcome = policy.answer(observation);
    score.times_ms.push_back(
        std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count());
    score.saturated += outcome.saturated.empty() ? 0 : 1;
    if (recorder) {
      recorder->write({arrival.count(), score.episodes + 1, "", observation, outcome.actions, spec.settings.chunk});
    }
    return outcome.actions;
  };

  std::vector<demo::Episode> shown;
  for (demo::Dice dice(arguments.seed); score.episodes < arguments.episodes; ++score.episodes) {
    const demo::Goal drawn = dice.goal();
    const demo::Goal any = dice.goal();
    const demo::Goal goal = arguments.prompt ? asked : drawn;
    const std::string prompt = arguments.prompt.value_or(demo::instruction_for(arguments.wrong_prompt ? any : goal));
    demo::Episode episode = demo::play(goal, prompt, demo::Dice(dice.seed()), spec, act);
    score.successes += episode.succeeded() ? 1 : 0;
    if (shown.size() < demo::kAnimatedEpisodes) shown.push_back(std::move(episode));
    show_progress("Playing", score.episodes + 1, arguments.episodes);
  }
  if (recorder) recorder->finish();
  write_file(arguments.out, demo::animate(shown));
  print(score, run, arguments);
}

}  // namespace tachy::cli
