#include <algorithm>

#include "cli/commands/commands.h"
#include "core/write_file.h"
#include "io/tensors/npy.h"

namespace tachy::cli {
namespace {

Option out_option(const Task& task) { return Option::output("out", "Write the result here", task.out).mandatory(); }

void check_out(const std::filesystem::path& out, const Task& task) {
  if (task.out.ends_with(".png")) return io::check_png_path(out);
  // After `--out *.jpg`, it is the first of the inputs.
  if (std::ranges::any_of(task.options, &Option::repeats) && out.has_extension() && out.extension() != ".npy") {
    throw Error("the result would be written to {}; expected a name that ends in .npy", out.string());
  }
  check_writable(out);
}

// Returns what it was.
std::string write_main(const std::filesystem::path& out, const Field& field) {
  const auto& array = std::get<ArrayView>(field.value);
  if (!array.type.is_byte()) {
    io::write_npy(out, read_floats(array), array.shape);
    return describe(array);
  }
  const auto* first = static_cast<const uint8_t*>(array.data);
  io::write_png(out, {array.shape[0], array.shape[1], {first, first + element_count(array.shape)}, array.shape[2]});
  return fmt::format("{}x{}", array.shape[1], array.shape[0]);
}

void run_request(const Invocation& call) {
  const Family& family = call.source->family;
  const std::string out = *call.options.text(out_option(family.task));
  check_out(out, family.task);
  const OptionTable request = family.options_to(Option::Use::request);
  std::vector<std::pair<std::string_view, std::string>> further;
  for (const Option& option : request) {
    if (option.kind != Option::Kind::output || !call.options.has(option)) continue;
    check_writable(further.emplace_back(option.name, *call.options.text(option)).second);
  }

  const std::unique_ptr<Model> model = call.open();
  Runner runner(call.engine(), call.reporter);
  const Result result = model->run(call.options.fields(request), runner);
  const std::string what = write_main(out, result.fields.front());
  for (const auto& [key, file] : further) {
    write_file(file, bytes_of(*std::ranges::find(result.fields, key, &Field::key)).value());
  }
  call.reporter.log("wrote", fmt::format("{}, {}{}", out, what, result.remark));
}

}  // namespace

Command task_command(const Task& task) {
  return {task.command,
          task.summary,
          run_request,
          OptionTable{out_option(task)} + all_engine_options(),
          {Option::Use::load, Option::Use::request},
          &task};
}

}  // namespace tachy::cli
