// CLI11 is slow to compile, so only this file includes it. It splits the arguments and writes the help; `Options`
// checks the values, once the model is known.
#include "cli/parser.h"

#include <fmt/ranges.h>

#include <CLI/CLI.hpp>
#include <ranges>

#include "cli/terminal.h"
#include "registry/registry.h"

namespace tachy::cli {
namespace {

constexpr int kFailed = 1;
constexpr int kBadUsage = 2;
constexpr auto kModel = "MODEL";

// One spelling of the options of some owners: the command, a task or a family.
struct Flag {
  std::string spelling;
  std::vector<std::pair<std::string_view, Option>> meanings;  // The command's own has no owner's name.
  const CLI::Option* parsed = nullptr;

  [[nodiscard]] std::vector<std::string> values() const {
    const std::string_view fallback = meanings.front().second.fallback;
    return parsed->empty() && !fallback.empty() ? std::vector{std::string(fallback)} : parsed->results();
  }
};

bool takes(const Command& command, const Family& family) {
  return !command.uses.empty() && (command.task == nullptr || command.task == &family.task);
}

bool takes_presets(const Command& command) { return std::ranges::count(command.uses, Option::Use::workload) > 0; }

OptionTable taken_by(const Command& command, OptionTable table) {
  std::erase_if(table, [&](const Option& option) { return std::ranges::count(command.uses, option.use) == 0; });
  return table;
}

std::vector<Flag> flags_of(const Command& command) {
  std::vector<Flag> flags;
  const auto add = [&](std::string_view owner, const OptionTable& table) {
    for (const Option& option : table) {
      for (const std::string& spelling : option.spellings()) {
        auto flag = std::ranges::find(flags, spelling, &Flag::spelling);
        if (flag == flags.end()) flag = flags.insert(flag, {spelling});
        if (std::ranges::count(flag->meanings | std::views::keys, owner) == 0)
          flag->meanings.emplace_back(owner, option);
      }
    }
  };
  for (const Family* family : families()) {
    if (!takes(command, *family)) continue;
    add(family->task.noun, taken_by(command, family->task.options));
    add(family->name, taken_by(command, family->options));
  }
  add("", command.options);
  return flags;
}

std::string model_help(const Command& command) {
  std::vector<std::string_view> names;
  std::vector<std::string_view> presets;
  for (const Family* family : families()) {
    if (takes(command, *family)) names.push_back(family->name);
    if (takes_presets(command)) presets.insert(presets.end(), family->presets.begin(), family->presets.end());
  }
  const std::string help = fmt::format("A checkpoint, or the id of one in the hub's cache: {}", fmt::join(names, "; "));
  return presets.empty() ? help : fmt::format("{}. Or random full-size weights: {}", help, fmt::join(presets, ", "));
}

const CLI::Option* declare(CLI::App& app, const Flag& flag, const Command& command) {
  std::vector<std::string> helps;
  for (const auto& [owner, option] : flag.meanings) {
    const bool says_whose = !owner.empty() && command.task == nullptr;
    helps.push_back(says_whose ? fmt::format("For {}: {}", owner, option.help) : std::string(option.help));
  }
  const std::string help = fmt::to_string(fmt::join(helps, "\n"));
  const Option& option = flag.meanings.front().second;
  if (option.kind == Option::Kind::flag) return app.add_flag(flag.spelling, help);
  CLI::Option* declared = app.add_option(flag.spelling, help)->required(option.required);
  declared->type_name(fmt::format("{}{}", option.form, fmt::join(option.choices, "|")));
  if (option.repeats) declared->take_all();
  if (option.repeats && option.kind == Option::Kind::number) declared->delimiter(',');
  if (option.repeats && declared->get_positional()) declared->expected(-1);
  return declared;
}

// Refuses a flag that the model would ignore, so that no result is of other work than was asked for.
Options read_flags(const std::vector<Flag>& flags, const OptionTable& table, const std::string& model) {
  std::vector<std::pair<const Flag*, const Option*>> given;
  for (const Flag& flag : flags) {
    if (flag.values().empty()) continue;
    const auto option = std::ranges::find_if(
        table, [&](const Option& each) { return std::ranges::count(each.spellings(), flag.spelling) > 0; });
    if (option == table.end()) throw Error("{} does not apply to {}; leave it out", flag.spelling, model);
    given.emplace_back(&flag, &*option);
  }
  try {
    Options options;
    for (const auto& [flag, option] : given) {
      if (options.has(*option)) throw Error("{} is given twice, under two names", flag->spelling);
      for (const std::string& text : flag->values()) options.parse(*option, text, flag->spelling);
    }
    options.check(table, /*as_flags=*/true);
    return options;
  } catch (const Error& error) {
    throw CLI::ValidationError(error.what());
  }
}

void refuse_overwriting(const std::vector<Flag>& flags, const std::string& model) {
  std::vector<FileArgument> inputs{{kModel, model}};
  std::vector<FileArgument> outputs;
  for (const Flag& flag : flags) {
    const Option::Kind kind = flag.meanings.front().second.kind;
    for (const std::string& text : flag.values()) {
      if (kind == Option::Kind::path || kind == Option::Kind::data) inputs.push_back({flag.spelling, text});
      if (kind == Option::Kind::output) outputs.push_back({flag.spelling, text});
    }
  }
  refuse_inputs_as_outputs(inputs, outputs);
}

void invoke(const Command& command, const std::vector<Flag>& flags, const std::string& model) {
  refuse_overwriting(flags, model);
  std::optional<Source> source;
  if (!command.uses.empty() && !(command.takes_quant && model == kQuant)) {
    source.emplace(takes_presets(command) ? find_source_or_preset(model) : find_source(model, command.task));
  }
  OptionTable table = command.options;
  if (source) table = table + taken_by(command, source->family.task.options + source->family.options);
  const std::string described = source ? fmt::format("{}, which is {}", model, source->family.task.noun) : model;
  command.run({source, read_flags(flags, table, described), {show_progress, notify}});
}

int parse_and_run(const std::vector<Command>& commands, std::vector<std::string> arguments) {
  CLI::App app("Low-latency inference for robot policies.", "tachy");
  app.set_version_flag("--version", "tachy " TACHY_VERSION);
  app.require_subcommand(0, 1);  // With none required, a misspelt command is named.
  app.failure_message([](const CLI::App* /*app*/, const CLI::Error& error) {
    return io::printable(error.what()) + "\nRun with --help for more information.\n";
  });
  for (const Command& command : commands) {
    CLI::App& own = *app.add_subcommand(std::string(command.name), std::string(command.summary));
    const CLI::Option* model =
        command.uses.empty() ? nullptr : own.add_option(kModel)->description(model_help(command))->required();
    std::vector<Flag> flags = flags_of(command);
    for (Flag& flag : flags) flag.parsed = declare(own, flag, command);
    own.callback(
        [&command, flags, model] { invoke(command, flags, model != nullptr ? model->results().front() : ""); });
  }
  try {
    std::ranges::reverse(arguments);  // As CLI11 takes them.
    app.parse(arguments);             // Runs the command.
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kBadUsage;
  }
  if (!app.get_subcommands().empty()) return 0;
  fmt::print(stderr, "{}", app.help());
  return kBadUsage;
}

}  // namespace

int run_program(const std::vector<Command>& commands, std::vector<std::string> arguments) {
  try {
    const int status = parse_and_run(commands, std::move(arguments));
    if (std::fflush(stdout) == 0) return status;
    notify("error", "cannot write to standard output");
  } catch (const std::bad_alloc&) {
    notify("error", "out of memory; `tachy inspect MODEL` shows how much each precision needs");
  } catch (const std::exception& error) {
    notify("error", error.what());
  }
  return kFailed;
}

}  // namespace tachy::cli
