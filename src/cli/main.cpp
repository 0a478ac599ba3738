// The command line's grammar.
#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdio>
#include <cstring>

#include "cli/commands.h"
#include "cli/flags.h"
#include "cli/outputs.h"
#include "cli/picture_commands.h"
#include "cli/proving.h"
#include "cli/serving.h"
#include "cli/terminal.h"
#include "cli/video_commands.h"
#include "cli/vision_commands.h"
#include "cli/workload_flags.h"

namespace tachy::cli {
namespace {

constexpr int kFailed = 1;
constexpr int kBadUsage = 2;

struct Arguments {
  EngineOptions engine;
  ActArguments act;
  ChatArguments chat;
  WorkloadArguments workload;
  BenchArguments bench;
  std::string inspected;
  SourceOptions inspected_source;
  std::optional<std::string> gpu;
  bool all_lengths = false;
};

CLI::App& add_workload_command(CLI::App& app, const std::string& name, const std::string& help, Arguments& arguments) {
  CLI::App& command = *app.add_subcommand(name, help);
  add_workload_flags(command, arguments.workload);
  add_engine_flags(command, arguments.engine);
  return command;
}

void add_act(CLI::App& app, Arguments& arguments) {
  CLI::App& command = *app.add_subcommand("act", "Turn camera images, a state and a prompt into actions");
  ActArguments& given = arguments.act;
  command.add_option("MODEL", given.model, kModelHelp)->required();
  command.add_option("--image", given.images, "A camera's key, or its last part, and an image file; once for each")
      ->type_name("NAME=FILE")
      ->allow_extra_args(false);
  command.add_option("--state", given.state, "In robot units")->type_name("X,Y,...")->required();
  command.add_option("--prompt", given.prompt, "The task (default: the robot file's)");
  auto* noise = command.add_option("--noise", given.noise, "The sampler's starting point")->type_name("FILE.npy");
  command.add_option("--seed", given.seed, "Of the noise (default: 0)")
      ->check(CLI::Range(int64_t{0}, INT64_MAX).description(""))
      ->excludes(noise);
  auto* previous = command.add_option("--previous", given.previous, "The last chunk's unexecuted actions, to continue")
                       ->type_name("FILE.npy");
  command.add_option("--delay", given.delay, "How many of them are executed meanwhile (default: 0)")->needs(previous);
  command.add_option("--horizon", given.horizon, "How many of them steer (default: the policy's)")->needs(previous);
  command.add_option("--out", given.out, "Write the actions here instead of printing them")->type_name("FILE.npy");
  add_source_flags(command, given.source);
  add_engine_flags(command, arguments.engine);
  command.callback([&] { act(arguments.act, arguments.engine); });
}

void add_chat(CLI::App& app, Arguments& arguments) {
  CLI::App& command = *app.add_subcommand("chat", "Talk with a language model");
  ChatArguments& given = arguments.chat;
  ChatRequest& settings = given.settings;
  command.add_option("MODEL", given.model, "A Hugging Face folder, or the id of one in the hub's cache")->required();
  // An optional would take an empty prompt, as from an unset shell variable, for none, and wait for input.
  command.add_option_function<std::string>(
      "--prompt", [&](const std::string& text) { given.prompt = text; }, "Answer this (default: each line of stdin)");
  auto* system = command.add_option_function<std::string>(
      "--system", [&](const std::string& text) { given.system = text; }, "The system message");
  auto* think = command.add_flag("--think", settings.thinking, "Let the model reason first, on stderr");
  command.add_flag("--raw", given.raw, "Continue the text, without the chat template")->excludes(system, think);
  command.add_option("--max-tokens", settings.max_tokens, "Of each reply (default: as many as fit)")
      ->check(CLI::Range(1, INT32_MAX).description(""));
  auto* temperature = command.add_option("--temperature", settings.temperature, "0 is greedy (default: the model's)")
                          ->check(CLI::Range(0.0, 1000.0).description(""));
  auto* top_k =
      command.add_option("--top-k", settings.top_k, "Draw from this many tokens; 0 for all (default: the model's)")
          ->check(CLI::Range(0, INT32_MAX).description(""));
  auto* top_p = command.add_option("--top-p", settings.top_p, "Draw from this much probability (default: the model's)")
                    ->check(CLI::Range(0.0, 1.0).description(""));
  command.add_option("--seed", settings.seed, "Of the draws (default: a new one for each reply)")
      ->check(CLI::Range(int64_t{0}, INT64_MAX).description(""));
  command.add_flag_callback(
             "--greedy", [&] { settings.temperature = 0; }, "Always take the likeliest token")
      ->excludes(temperature, top_k, top_p);
  add_language_flags(command, given.language);
  add_precision_flags(command, arguments.engine, "a quantised checkpoint's; bf16 on a GPU, fp32 on the CPU");
  add_device_flags(command, arguments.engine);
  command.callback([&] { chat(arguments.chat, arguments.engine); });
}

void add_inspect(CLI::App& app, Arguments& arguments) {
  CLI::App& command =
      *app.add_subcommand("inspect", "Show a checkpoint's cameras, state, actions, statistics and memory needs");
  command.add_option("MODEL", arguments.inspected, kModelHelp)->required();
  add_source_flags(command, arguments.inspected_source);
  command.callback([&] { inspect(arguments.inspected, arguments.inspected_source); });
}

void add_bench(CLI::App& app, Arguments& arguments) {
  CLI::App& command = add_workload_command(app, "bench", "Time requests, host to host", arguments);
  BenchArguments& given = arguments.bench;
  command.footer("With quant as MODEL, it times the low-bit formats' quantisers and matmuls.");
  command
      .add_option("--requests", given.requests,
                  "How many to time, or tokens to decode (default: 200; 5 clips or pictures)")
      ->check(CLI::Range(1, 100'000));
  command.add_flag("--json", given.json, "Print the result as JSON");
  command.add_flag("--profile", given.profile, "Also print the time of each kind of step");
  command.add_option("--trace", given.trace, "Write every step's time for Perfetto")->type_name("FILE.json");
  command.callback([&] { bench(arguments.workload, arguments.bench, arguments.engine); });
}

void add_commands(CLI::App& app, Arguments& arguments) {
  add_act(app, arguments);
  add_video_commands(app);
  add_picture_commands(app);
  add_chat(app, arguments);
  add_vision_commands(app);
  add_inspect(app, arguments);
  add_workload_command(app, "plan", "List a request's steps with their shapes, FLOPs and bytes", arguments)
      .callback([&] { plan(arguments.workload, arguments.gpu, arguments.engine); })
      ->add_option("--gpu", arguments.gpu, "The floor's: h100 (default), a100, rtx4090, rtx5090, orin or thor")
      ->type_name("NAME");
  add_bench(app, arguments);
  add_serving_commands(app);
  add_proving_commands(app);
  add_workload_command(app, "tune", "Find and record the fastest kernels for this GPU", arguments).callback([&] {
    tune(arguments.workload, arguments.engine);
  });
  add_workload_command(app, "verify", "Check the GPU's results against the CPU's, step by step", arguments)
      .callback([&] { verify(arguments.workload, arguments.all_lengths, arguments.engine); })
      ->add_flag("--all-lengths", arguments.all_lengths, "Whole requests instead, at every length and camera count");
  app.add_subcommand("doctor", "Check the GPU, its driver and NVRTC, and say what to install")->callback(doctor);
}

// CLI11 would read an integer with a leading zero as octal.
void read_integers_as_decimal(CLI::App& command) {
  const auto without_leading_zeros = [](std::string text) {
    const size_t first = text.find_first_not_of(" +-");
    if (first == std::string::npos || text.find_first_not_of("0123456789", first) != std::string::npos) return text;
    return text.erase(first, std::min(text.find_first_not_of('0', first), text.size() - 1) - first);
  };
  for (CLI::Option* option : command.get_options()) {
    // An option's type shows only as its name in the help.
    for (const char* type : {"INT", "UINT", "PIXELS", "TIER"}) {
      if (option->get_type_name().starts_with(type)) option->transform(without_leading_zeros);
    }
  }
  for (CLI::App* inner : command.get_subcommands([](CLI::App*) { return true; })) read_integers_as_decimal(*inner);
}

// In reverse, as CLI11 takes them. Every user of a machine can read its processes' arguments, so a key is wiped there.
std::vector<std::string> take_arguments(int argc, char** argv) {
  constexpr std::string_view kJoined = "--api-key=";
  std::vector<std::string> texts;
  for (int i = argc - 1; i > 0; --i) {
    const std::string& text = texts.emplace_back(argv[i]);
    if (std::strcmp(argv[i - 1], "--api-key") == 0) std::fill_n(argv[i], text.size(), '*');
    if (text.starts_with(kJoined)) std::fill(argv[i] + kJoined.size(), argv[i] + text.size(), '*');
  }
  return texts;
}

int run(int argc, char** argv) {
  Arguments arguments;
  CLI::App app("Low-latency inference for robot policies.", "tachy");
  app.set_version_flag("--version", "tachy " TACHY_VERSION);
  app.require_subcommand(0, 1);  // With none required, a misspelt command is named.
  add_commands(app, arguments);
  read_integers_as_decimal(app);
  app.parse_complete_callback([&] {
    for (const CLI::App* command : app.get_subcommands()) refuse_inputs_as_outputs(*command);
  });
  app.failure_message([](const CLI::App* /*app*/, const CLI::Error& error) {
    return io::printable(error.what()) + "\nRun with --help for more information.\n";
  });
  try {
    app.parse(take_arguments(argc, argv));  // Runs the command.
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kBadUsage;
  }
  if (!app.get_subcommands().empty()) return 0;
  fmt::print(stderr, "{}", app.help());
  return kBadUsage;
}

}  // namespace
}  // namespace tachy::cli

int main(int argc, char** argv) {
  using namespace tachy::cli;
  try {
    const int status = run(argc, argv);
    if (std::fflush(stdout) == 0) return status;
    notify("error", "cannot write to standard output");
  } catch (const std::bad_alloc&) {
    notify("error", "out of memory; `tachy inspect MODEL` shows how much each precision needs");
  } catch (const std::exception& error) {
    notify("error", error.what());
  }
  return kFailed;
}
