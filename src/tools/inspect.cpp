// `tachy inspect`: what a checkpoint holds and expects, and the memory that it needs.
#include <algorithm>
#include <nlohmann/json.hpp>

#include "plan/stage.h"
#include "tools/command.h"

namespace tachy::tools {
namespace {

struct MemoryNeed {
  Precision precision;
  Footprint usual;                   // As the options would load it, given enough memory.
  std::optional<int64_t> in_stages;  // The bytes that are enough, if it then loads its stages in turn.
};

struct Inspection {
  std::vector<std::string> lines;
  std::string metadata;
  std::optional<Precision> stored;  // Of a quantised checkpoint.
  std::vector<MemoryNeed> memory;
};

Inspection inspection_of(Model& model, const Reporter& reporter) {
  Inspection found{model.describe(reporter), model.metadata()};
  const Blueprint blueprint = model.blueprint();
  if (const auto stored = blueprint.weights->stored_precision()) found.stored = stored->precision;
  const Graph graph = blueprint.write();
  for (const Precision precision : {Precision::fp32, Precision::bf16, found.stored.value_or(Precision::fp8)}) {
    const Plan plan = compile(graph, plan_options(options_for(blueprint, {.precision = precision}), true));
    const Footprint largest_stage = footprint(plan, blueprint.stages.starts);
    MemoryNeed need{precision, blueprint.stages.always ? largest_stage : footprint(plan)};
    if (!blueprint.stages.starts.empty()) need.in_stages = largest_stage.loading;
    found.memory.push_back(need);
  }
  return found;
}

void print_as_text(const Inspection& found, const Family& family) {
  for (const std::string& line : found.lines) print_line("{}", line);
  fmt::print("family     {}: {}, for `tachy {}`\n", family.name, family.task.noun, family.task.command);
  if (found.stored) fmt::print("quantised  runs in {} by default\n", precision_name(*found.stored));
  fmt::print("memory     on a GPU, beside the driver's own\n");
  const auto size = [](int64_t bytes) { return fmt::format("{:.2f} GB", static_cast<double>(bytes) / 1e9); };
  for (const auto& [precision, usual, in_stages] : found.memory) {
    fmt::print("  {:<8} {}; {} while loading{}\n", precision_name(precision), size(usual.resident), size(usual.loading),
               in_stages ? fmt::format("; {} if its stages load in turn", size(*in_stages)) : "");
  }
}

// What the libraries and the servers say of a loaded model, and then what only `inspect` finds.
void print_as_json(const Inspection& found, const Source& source) {
  using Json = nlohmann::ordered_json;
  Json all{{"model", source.name}, {"command", source.family.task.command}};
  all.update(Json::parse(source.family.description(found.metadata)));
  all["quantised"] = found.stored ? Json(precision_name(*found.stored)) : Json();
  for (const auto& [precision, usual, in_stages] : found.memory) {
    Json& memory = all["memory"][std::string(precision_name(precision))];
    memory = {{"bytes", usual.resident}, {"bytes_while_loading", usual.loading}};
    if (in_stages) memory["bytes_in_stages"] = *in_stages;
  }
  all["description"] = found.lines;
  // A path need not be UTF-8.
  fmt::print("{}\n", all.dump(-1, ' ', true, Json::error_handler_t::replace));
}

void inspect(const Invocation& call) {
  const Inspection found = inspection_of(*call.open(), call.reporter);
  call.options.flag(kJson) ? print_as_json(found, *call.source) : print_as_text(found, call.source->family);
}

}  // namespace

Command inspect() {
  return {"inspect", "Show what a checkpoint holds and expects, and its memory", inspect, {kJson}, {Option::Use::load}};
}

}  // namespace tachy::tools
