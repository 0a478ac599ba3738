#include "cli/flags.h"

#include <map>

namespace tachy::cli {
namespace {

template <class Choice, class Target>
void add_choice(CLI::App& command, const std::string& flag, Target& target,
                const std::map<std::string, Choice>& choices, const std::string& help) {
  const auto choose = [&target, choices](const std::string& name) { target = choices.at(name); };
  command.add_option_function<std::string>(flag, choose, help)->check(CLI::IsMember(choices));
}

}  // namespace

void add_device_flags(CLI::App& command, EngineOptions& options) {
  using enum cuda::Kernels;
  add_choice<Device>(command, "--device", options.device,
                     {{"auto", Device::automatic}, {"cpu", Device::cpu}, {"cuda", Device::cuda}},
                     "Where to run (default: a GPU if there is one)");
  add_choice<cuda::Kernels>(command, "--kernels", options.cuda.kernels,
                            {{"best", best}, {"portable", portable}, {"vendor", vendor}},
                            "Which GPU kernels to use (default: best)");
  command.add_flag_callback(
      "--no-dependent-launch", [&options] { options.cuda.dependent_launch = false; }, "Do not overlap GPU kernels");
}

void add_precision_flags(CLI::App& command, EngineOptions& options, const std::string& usual) {
  std::map<std::string, Precision> precisions;
  for (const std::string_view name : kPrecisionNames) precisions.emplace(name, precision_named(name, ""));
  add_choice<Precision>(command, "--precision", options.precision, precisions,
                        "Of the large matmuls (default: " + usual + ")");
  const auto read = [&options](const std::vector<std::string>& texts) {
    std::ranges::transform(texts, std::back_inserter(options.overrides), override_named);
  };
  command
      .add_option_function<std::vector<std::string>>("--override", read,
                                                     "Another one for the weights that match a glob; the last wins")
      ->type_name("PATTERN=PRECISION")
      ->allow_extra_args(false);
}

void add_calibration_flag(CLI::App& command, EngineOptions& options) {
  const auto read = [&options](const std::string& file) { options.calibration = read_calibration(file); };
  command.add_option_function<std::string>("--calibration", read, "Round as `tachy calibrate` chose")
      ->type_name("FILE");
}

void add_engine_flags(CLI::App& command, EngineOptions& options) {
  add_precision_flags(command, options, "a quantised checkpoint's; bf16 on a GPU, fp32 on the CPU");
  add_calibration_flag(command, options);
  add_device_flags(command, options);
}

void add_source_flags(CLI::App& command, SourceOptions& options) {
  command.add_option("--tokenizer", options.tokenizer, "A tokenizer.model or .json, if the checkpoint has none")
      ->type_name("FILE");
  command.add_option("--robot", options.robot, "What the checkpoint does not record: a preset, or a robot file")
      ->type_name("NAME|FILE");
}

void add_language_flags(CLI::App& command, LanguageOptions& options) {
  command.add_option("--context", options.context, "Tokens of prompt and reply (default: the model's, up to 8192)")
      ->check(CLI::Range(int64_t{2}, int64_t{INT32_MAX}).description(""));
  add_choice<float>(command, "--kv-bits", options.kv_bits, {{"2", 2}, {"3", 3}, {"3.5", 3.5}, {"4", 4}},
                    "Quantise the cache of keys and values");
}

}  // namespace tachy::cli
