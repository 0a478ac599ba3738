#include <fmt/core.h>

#include <chrono>
#include <nlohmann/json.hpp>

#include "cli/commands/commands.h"
#include "cli/recorded_run.h"
#include "core/percentile.h"
#include "core/write_file.h"
#include "demo/animation.h"
#include "registry/registry.h"
#include "tasks/policy/policy.h"
#include "tasks/policy/recording/recorder.h"

namespace tachy::cli {
namespace {

constexpr auto kPrompt =
    Option::text("prompt", "Name the red, green or blue block and the yellow or purple zone (default: any)")
        .spelt("--prompt,PROMPT");
constexpr auto kWrongPrompt =
    Option::flag("wrong_prompt", "Draw each instruction without regard to the goal").excluding("prompt");
constexpr auto kEpisodes = Option::integer("episodes", "Episodes to play (default: 200)", 1, 100'000);
constexpr auto kOut = Option::output("out", "The animation", "FILE.svg").defaulting_to("tachy-demo.svg");
constexpr auto kModel = Option::path("model", "Another policy that was trained on this task", "MODEL");

constexpr double kChance = 1.0 / (demo::kBlockNames.size() * demo::kZoneNames.size());

struct Score {
  int64_t episodes = 0;
  int64_t successes = 0;
  int64_t saturated = 0;
  std::vector<double> times_ms;
};

void print(const Score& score, const RecordedRun& run, const Options& given) {
  const size_t requests = score.times_ms.size();
  const double p50 = percentile(score.times_ms, 50);
  const double p99 = percentile(score.times_ms, 99);
  const double rate = static_cast<double>(score.successes) / static_cast<double>(score.episodes);
  const auto [low, high] = demo::confidence_interval(score.successes, score.episodes);
  if (given.flag(kJson)) {
    const nlohmann::ordered_json json{{"success_rate", rate},
                                      {"interval", {low, high}},
                                      {"successes", score.successes},
                                      {"episodes", score.episodes},
                                      {"seed", given.integer(kSeed).value_or(0)},
                                      {"requests", requests},
                                      {"saturated", score.saturated},
                                      {"p50_ms", p50},
                                      {"p99_ms", p99},
                                      {"precision", run.precision},
                                      {"device", run.device}};
    return fmt::print("{}\n", json.dump(2));
  }
  fmt::print("A toy: a tiny π0.5, trained to carry the named block to the named zone of a simulated table.\n");
  fmt::print("success    {} of {} episodes: {:.1f}% (95% interval {:.1f} to {:.1f}%; chance is {:.0f}%)\n",
             score.successes, score.episodes, 100 * rate, 100 * low, 100 * high, 100 * kChance);
  fmt::print("latency    p50 {:.2f} ms, p99 {:.2f} ms, over {} requests in {} on {}\n", p50, p99, requests,
             run.precision, run.device);
  if (!run.calibration.empty()) fmt::print("saturated  {} requests\n", score.saturated);
  print_line("animation  {} (open it in a browser)", *given.text(kOut));
}

void run_demo(const Invocation& call) {
  const Options& given = call.options;
  const std::optional<std::string> instruction = given.text(kPrompt);
  const demo::Goal asked = instruction ? demo::goal_of(*instruction) : demo::Goal{};
  const int64_t episodes = given.integer(kEpisodes).value_or(200);
  check_writable(*given.text(kOut));
  const std::optional<std::string> record = given.text(policy::kRecord);
  const auto folder =
      record ? std::make_shared<RecordingFolder>(*record, recording_limit(given), call.reporter.log) : nullptr;
  const auto model = find_source(given.text(kModel).value_or(demo_folder()), &policy::kTask).open_as<PolicyModel>({});
  model->processor().allow_every_risk();  // The robot is simulated, and the score shows any harm.
  Runner runner(call.engine(), call.reporter);
  Policy policy(*model, runner);
  const RecordedRun run = describe_run(given.text(kModel).value_or(kDemo), model->spec(), given, runner, 1);
  const auto recorder = folder ? std::make_unique<Recorder>(folder, run) : nullptr;
  const PolicySpec& spec = model->spec();

  Score score;
  const auto act = [&](const Observation& observation) {
    const auto arrival = std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch());
    const auto start = Clock::now();
    const Outcome outcome = policy.answer(observation);
    score.times_ms.push_back(ms_since(start));
    score.saturated += outcome.saturated.empty() ? 0 : 1;
    if (recorder) {
      recorder->write({.time_ns = arrival.count(),
                       .connection = score.episodes + 1,
                       .observation = observation,
                       .actions = outcome.actions,
                       .chunk = spec.settings.chunk,
                       .noise_rows = spec.settings.noise_rows});
    }
    return outcome.actions;
  };

  std::vector<demo::Episode> shown;
  for (demo::Dice dice(given.integer(kSeed).value_or(0)); score.episodes < episodes; ++score.episodes) {
    const demo::Goal drawn = dice.goal();
    const demo::Goal any = dice.goal();
    const demo::Goal goal = instruction ? asked : drawn;
    const std::string prompt = instruction.value_or(demo::instruction_for(given.flag(kWrongPrompt) ? any : goal));
    demo::Episode episode = demo::play(goal, prompt, demo::Dice(dice.seed()), spec, act);
    score.successes += episode.succeeded() ? 1 : 0;
    if (shown.size() < demo::kAnimatedEpisodes) shown.push_back(std::move(episode));
    call.reporter.progress("Playing", score.episodes + 1, episodes);
  }
  if (recorder) recorder->finish();
  write_file(*given.text(kOut), demo::animate(shown));
  print(score, run, given);
}

}  // namespace

Command demo_command() {
  return {"demo", "Run a small trained policy on a simulated toy task", run_demo,
          OptionTable{kPrompt, kWrongPrompt, kEpisodes, kSeed, kOut, policy::kRecord, kModel, kJson} +
              recording_limit_options() + all_engine_options()};
}

}  // namespace tachy::cli
