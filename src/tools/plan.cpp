// `tachy plan`: the steps of a request. Nothing runs.
#include <fmt/core.h>

#include <algorithm>

#include "plan/cost.h"
#include "tools/command.h"
#include "tools/profile.h"

namespace tachy::tools {
namespace {

constexpr auto kGpu =
    Option::text("gpu", "Give the floor of h100 (default), a100, rtx4090, rtx5090, orin or thor", "NAME");

struct Total {
  std::string name;
  int64_t steps = 0;
  double flops = 0;
  double bytes = 0;
  double floor_ms = 0;

  void add(const Cost& step, const Peaks& peaks) {
    ++steps;
    flops += step.flops;
    bytes += step.bytes;
    floor_ms += tachy::floor_ms(step, peaks);
  }
};

void print_steps(const EntryPoint& entry) {
  fmt::print("{:>5}  {:<26}{:<6}{:>11}{:>10}  {}\n", "step", "name", "type", "MFLOP", "MB", "work");
  for (size_t i = 0; i < entry.steps.size(); ++i) {
    const Step& step = entry.steps[i];
    const Cost needs = cost(step);
    fmt::print("{:>5}  {:<25} {:<6}{:>11.2f}{:>10.3f}  {}\n", i, step.name, to_string(needs.operands),
               needs.flops / 1e6, needs.bytes / 1e6, describe(step));
  }
}

void print_totals(const EntryPoint& entry, const cuda::NamedGpu& gpu) {
  std::vector<Total> totals;
  Total all{"total"};
  for (const Step& step : entry.steps) {
    auto stage = std::ranges::find(totals, stage_of(step), &Total::name);
    if (stage == totals.end()) stage = totals.insert(stage, {stage_of(step)});
    stage->add(cost(step), gpu.peaks);
    all.add(cost(step), gpu.peaks);
  }
  totals.push_back(all);
  fmt::print("\n{:<12}{:>7}{:>11}{:>10}{:>19}\n", "stage", "steps", "GFLOP", "GB",
             fmt::format("{} floor ms", gpu.title));
  for (const Total& total : totals) {
    fmt::print("{:<12}{:>7}{:>11.2f}{:>10.3f}{:>19.3f}\n", total.name, total.steps, total.flops / 1e9,
               total.bytes / 1e9, total.floor_ms);
  }
}

void run_plan(const Invocation& call) {
  const std::unique_ptr<Model> model = call.open();
  const std::unique_ptr<Workload> workload = model->workload(Workload::Purpose::tour);
  const EngineOptions options = options_for(workload->blueprint, call.engine());
  const std::optional<std::string> name = call.options.text(kGpu);
  const cuda::NamedGpu& gpu = cuda::gpu_named(name.value_or("h100"));
  // Nothing runs, so --device cuda needs no GPU.
  const bool on_gpu =
      options.device == Device::automatic ? name || !cuda::unavailable() : options.device == Device::cuda;
  const PlanOptions chosen = plan_options(options, on_gpu);
  const Plan plan = compile(workload->blueprint.write(), chosen);
  cuda::check_formats(plan, {std::string(gpu.title), gpu.capability, gpu.multiprocessors});
  for (const EntryPoint& entry : plan.entries) {
    fmt::print("{} in {}{}\n\n", entry.name, precision_name(chosen.precision), overrides_text(chosen.overrides));
    print_steps(entry);
    print_totals(entry, gpu);
    fmt::print("\n");
  }
  const auto gigabytes = [](int64_t bytes) { return static_cast<double>(bytes) / 1e9; };
  fmt::print("memory: {:.3f} GB, of which {:.3f} constants and {:.3f} scratch; {:.3f} more during {} set-up steps\n",
             gigabytes(plan.resident_bytes()), gigabytes(plan.bytes(Region::constant)),
             gigabytes(plan.bytes(Region::scratch)), gigabytes(plan.bytes(Region::setup)), plan.setup.size());
}

}  // namespace

Command plan() {
  return {"plan",
          "List a request's steps with their shapes, FLOPs and bytes",
          run_plan,
          all_engine_options() + OptionTable{kGpu},
          {Option::Use::load, Option::Use::workload}};
}

}  // namespace tachy::tools
