// A command of the program, as data. The tools are commands that take a model of any family.
#pragma once

#include <optional>
#include <vector>

#include "engine/model.h"
#include "io/text/printable.h"

namespace tachy {

struct Invocation {
  std::optional<Source> source;  // Nothing if the command takes no model, or was given kQuant.
  Options options;               // The command's and the model's.
  Reporter reporter;

  [[nodiscard]] std::unique_ptr<Model> open() const { return source.value().open(options); }
  [[nodiscard]] EngineOptions engine() const { return engine_options(options); }
};

// It prints its result on stdout, and throws if it fails.
struct Command {
  std::string_view name;
  std::string_view summary;
  void (*run)(const Invocation&) = nullptr;
  OptionTable options;
  std::vector<Option::Use> uses;  // Which of a model's options it takes too. With none, it takes no model.
  const Task* task = nullptr;     // If it takes the models of only one.
  bool takes_quant = false;
};

// In place of a model: the low-bit formats' quantisers and matmuls.
inline constexpr std::string_view kQuant = "quant";
inline constexpr auto kJson = Option::flag("json", "Print the result as JSON");

// Prints one line of a result on stdout. Text from a file or an argument stays text: see `io::printable`.
template <class... Args>
void print_line(fmt::format_string<Args...> format, Args&&... args) {
  fmt::print("{}\n", io::printable(fmt::format(format, std::forward<Args>(args)...)));
}

namespace tools {

Command inspect();
Command plan();
Command bench();
Command tune();
Command verify();
Command check();
Command calibrate();
Command quantize();

}  // namespace tools
}  // namespace tachy
