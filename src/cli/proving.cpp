#include "cli/proving.h"

#include <fmt/core.h>

#include <memory>

#include "cli/check.h"
#include "cli/demo.h"
#include "cli/quantize.h"
#include "cli/video_commands.h"

namespace tachy::cli {
namespace {

// CLI11's own lets NaN through.
CLI::Validator between(double lowest, double highest) {
  const auto check = [=](const std::string& text) {
    double value = 0;
    const bool fits = CLI::detail::lexical_cast(text, value) && value >= lowest && value <= highest;
    return fits ? "" : fmt::format("expected a number from {} to {}, not '{}'", lowest, highest, text);
  };
  return {check, ""};
}

const CLI::Validator& any_error() {
  static const CLI::Validator validator = between(0, 1e9);
  return validator;
}

void add_demo(CLI::App& app) {
  CLI::App& command = *app.add_subcommand("demo", "Run a small trained policy on a simulated toy task");
  const auto given = std::make_shared<DemoArguments>();
  const auto engine = std::make_shared<EngineOptions>();
  auto* prompt = command.add_option("PROMPT,--prompt", given->prompt,
                                    "Name the red, green or blue block and the yellow or purple zone (default: any)");
  command.add_flag("--wrong-prompt", given->wrong_prompt, "Draw each instruction without regard to the goal")
      ->excludes(prompt);
  command.add_option("--episodes", given->episodes, "How many (default: 200)")->check(CLI::Range(1, 100'000));
  command.add_option("--seed", given->seed, "Of the tables and the noise (default: 0)")
      ->check(CLI::Range(int64_t{0}, INT64_MAX).description(""));
  command.add_option("--out", given->out, "The animation")->type_name("FILE.svg")->capture_default_str();
  command.add_option("--record", given->record, "Keep every request here, as `serve` does")->type_name("DIR");
  command.add_option("--model", given->model, "Another policy that was trained on this task")->type_name("MODEL");
  command.add_flag("--json", given->json, "Print the result as JSON");
  add_engine_flags(command, *engine);
  command.callback([given, engine] { run_demo(*given, *engine); });
}

std::shared_ptr<DataArguments> add_data_flags(CLI::App& command) {
  auto data = std::make_shared<DataArguments>();
  command.add_option("MODEL", data->model, kModelHelp + std::string("; or Cosmos3-Edge"))->required();
  command
      .add_option("--data", data->data, "A recording of `serve` or `demo`; for Cosmos3, a video or a folder of frames")
      ->type_name("PATH")
      ->required();
  command
      .add_option("--samples", data->samples, "Use at most so many, evenly spread (default: 200 records, or 4 windows)")
      ->check(CLI::Range(1, 100'000));
  add_source_flags(command, data->source);
  CLI::App& videos = *command.add_option_group("Cosmos3");
  videos.add_option("--prompt", data->prompt, "What happens in the video");
  add_video_task_flags(videos, data->video);
  videos.callback([data, &videos] { data->has_video_flags = videos.count_all() > 0; });
  return data;
}

void add_check(CLI::App& app) {
  CLI::App& command = *app.add_subcommand("check", "Measure how far a precision (default: fp8) moves each joint");
  const auto data = add_data_flags(command);
  const auto given = std::make_shared<CheckArguments>();
  const auto engine = std::make_shared<EngineOptions>();
  command.add_option("--max-error", given->max_error, "Fail past this relative error (default: 0.1; 0.02 for bf16)")
      ->check(any_error());
  command
      .add_option("--max-joint-error", given->max_joint_error, "Fail past this, in robot units: one, or one a joint")
      ->type_name("X,Y,...")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->check(any_error());
  command
      .add_option_function<std::string>(
          "--against", [given](const std::string& name) { given->against_recorded = name == "recorded"; },
          "The policy in fp32 (the default), or the recording's own actions")
      ->check(CLI::IsMember({"fp32", "recorded"}));
  command.add_option("--probes", given->probes, "Rank the matmuls on so many records (default: 4; for Cosmos3, 0)")
      ->check(CLI::Range(0, 100'000));
  command.add_option("--out", given->out, "The report")->type_name("FILE.html")->capture_default_str();
  command.add_flag("--json", given->json, "Print the result as JSON");
  add_engine_flags(command, *engine);
  command.callback([data, given, engine] { check(*data, *given, *engine); });
}

void add_calibrate(CLI::App& app) {
  CLI::App& command =
      *app.add_subcommand("calibrate", "Find scale rules, static scales, and which matmuls must stay in bf16");
  const auto data = add_data_flags(command);
  const auto wanted = std::make_shared<accuracy::CalibrationOptions>();
  const auto out = std::make_shared<std::string>();
  const auto engine = std::make_shared<EngineOptions>();
  command.add_option("--out", *out, "For --calibration")->type_name("FILE")->required();
  command.add_option("--max-error", wanted->max_error, "The relative error to stay within (default: 0.05)")
      ->check(any_error());
  command.add_option("--percentile", wanted->percentile, "Of the records' largest values at a matmul (default: 100)")
      ->check(between(50, 100));
  command.add_option("--margin", wanted->margin, "What that is multiplied by (default: 2.5)")->check(between(1, 1000));
  command.add_option("--probes", wanted->probes, "Try rules and rank matmuls on so many records (default: 8)")
      ->check(CLI::Range(1, 100'000));
  command.add_flag_function(
      "--rules,!--no-rules", [wanted](int64_t count) { wanted->rules = count > 0; },
      "Try smoothing, outlier columns and weights' rules (default: in every precision but fp8)");
  add_precision_flags(command, *engine, "a quantised checkpoint's, or fp8");
  add_device_flags(command, *engine);
  command.callback([data, wanted, out, engine] { calibrate(*data, *wanted, *out, *engine); });
}

void add_quantize(CLI::App& app) {
  CLI::App& command = *app.add_subcommand("quantize", "Save a checkpoint with its weights in a low-bit format");
  const auto given = std::make_shared<QuantizeArguments>();
  const auto engine = std::make_shared<EngineOptions>();
  command.add_option("MODEL", given->model, kModelHelp)->required();
  command.add_option("--out", given->out, "A new folder")->type_name("DIR")->required();
  add_source_flags(command, given->source);
  add_precision_flags(command, *engine, "the calibration's");
  add_calibration_flag(command, *engine);
  command.callback([given, engine] { quantize(*given, *engine); });
}

}  // namespace

void add_proving_commands(CLI::App& app) {
  add_demo(app);
  add_check(app);
  add_calibrate(app);
  add_quantize(app);
}

}  // namespace tachy::cli
