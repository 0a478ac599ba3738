#include <algorithm>
#include <cstring>

#include "cli/commands/commands.h"
#include "cli/parser.h"
#include "registry/registry.h"

namespace tachy::cli {
namespace {

void doctor(const Invocation& /*call*/) {
  const std::vector<cuda::Finding> findings = cuda::diagnose();
  for (const cuda::Finding& finding : findings) fmt::print("{:<12}{}\n", finding.subject, finding.text);
  const auto problems = std::ranges::count_if(findings, &cuda::Finding::is_problem);
  if (problems > 0) throw Error("found {} problem{}", problems, problems > 1 ? "s" : "");
}

std::vector<Command> all_commands() {
  std::vector<Command> commands{act_command(), chat_command()};
  for (const Family* family : families()) {
    if (std::ranges::count(commands, &family->task, &Command::task) == 0)
      commands.push_back(task_command(family->task));
  }
  commands.insert(commands.end(), {serve_command(),
                                   replay_command(),
                                   export_command(),
                                   demo_command(),
                                   tools::inspect(),
                                   tools::plan(),
                                   tools::bench(),
                                   tools::tune(),
                                   tools::verify(),
                                   tools::check(),
                                   tools::calibrate(),
                                   tools::quantize(),
                                   {"doctor", "Check the GPU, its driver and NVRTC, and say what to install", doctor}});
  return commands;
}

// Every user of a machine can read its processes' arguments, so a key is wiped there.
std::vector<std::string> take_arguments(int argc, char** argv) {
  constexpr std::string_view kJoined = "--api-key=";
  std::vector<std::string> texts;
  for (int i = argc - 1; i > 0; --i) {
    const std::string& text = texts.emplace_back(argv[i]);
    if (std::strcmp(argv[i - 1], "--api-key") == 0) std::fill_n(argv[i], text.size(), '*');
    if (text.starts_with(kJoined)) std::fill(argv[i] + kJoined.size(), argv[i] + text.size(), '*');
  }
  std::ranges::reverse(texts);
  return texts;
}

}  // namespace
}  // namespace tachy::cli

int main(int argc, char** argv) {
  return tachy::cli::run_program(tachy::cli::all_commands(), tachy::cli::take_arguments(argc, argv));
}
