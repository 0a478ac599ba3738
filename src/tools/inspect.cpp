// `tachy inspect`: what a checkpoint holds and expects, and the memory that it needs.
#include <algorithm>

#include "tools/command.h"

namespace tachy::tools {
namespace {

void inspect(const Invocation& call) {
  const std::unique_ptr<Model> model = call.open();
  for (const std::string& line : model->describe(call.reporter)) print_line("{}", line);
  const Family& family = call.source->family;
  fmt::print("family     {}: {}, for `tachy {}`\n", family.name, family.task.noun, family.task.command);

  const Blueprint blueprint = model->blueprint();
  const std::optional<StoredPrecision> stored = blueprint.weights->stored_precision();
  if (stored) fmt::print("quantised  runs in {} by default\n", precision_name(stored->precision));
  fmt::print("memory     on a GPU, beside the driver's own\n");
  const Graph graph = blueprint.write();
  for (const Precision precision : {Precision::fp32, Precision::bf16, stored ? stored->precision : Precision::fp8}) {
    const Plan plan = compile(graph, plan_options(options_for(blueprint, {.precision = precision}), true));
    const auto resident = static_cast<double>(plan.resident_bytes());
    const auto setup = static_cast<double>(plan.bytes(Region::setup));
    fmt::print("  {:<8} {:.2f} GB; {:.2f} GB while loading\n", precision_name(precision), resident / 1e9,
               (resident + setup) / 1e9);
  }
}

}  // namespace

Command inspect() {
  return {"inspect", "Show what a checkpoint holds and expects, and its memory", inspect, {}, {Option::Use::load}};
}

}  // namespace tachy::tools
