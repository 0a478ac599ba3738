#include "runtime/engine.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <future>

#include "backends/cpu/cpu.h"
#include "core/error.h"

namespace tachy {
namespace {

// Whether to run on a GPU. Throws if the options ask for what this machine lacks.
bool choose_gpu(const EngineOptions& options) {
  if (options.device == Device::cpu) return false;
  if (const auto reason = cuda::unavailable()) {
    if (options.device == Device::cuda) throw Error("there is no GPU to run on: {}. Use --device cpu", *reason);
    return false;
  }
  const cuda::Card card = cuda::card();
  if (plan_options(options, true).precision == Precision::fp8 && !card.has_fp8()) {
    throw Error("{} (sm_{}) has no FP8 arithmetic, which starts at sm_89; use --precision bf16", card.name,
                card.capability);
  }
  return true;
}

}  // namespace

std::string_view precision_name(Precision precision) { return kPrecisionNames.at(static_cast<size_t>(precision)); }

Precision precision_named(std::string_view name, std::string_view what) {
  const auto* found = std::ranges::find(kPrecisionNames, name);
  if (found != kPrecisionNames.end()) return static_cast<Precision>(found - kPrecisionNames.begin());
  throw Error("{} is '{:.40}'; expected one of {}", what, name, fmt::join(kPrecisionNames, ", "));
}

PlanOptions plan_options(const EngineOptions& options, bool on_gpu) {
  const Precision usual = on_gpu ? Precision::bf16 : Precision::fp32;
  const Precision precision = options.precision.value_or(options.calibration ? Precision::fp8 : usual);
  if (options.calibration && precision != Precision::fp8 && options.instrument == Instrument::none) {
    throw Error("a calibration is for fp8, and the precision is {}; leave one of them out", precision_name(precision));
  }
  return {.precision = precision,
          .block_scales = options.cuda.kernels != cuda::Kernels::vendor,
          .sites = options.calibration ? options.calibration->sites : std::vector<Site>{},
          .instrument = options.instrument};
}

Engine::Engine(const std::function<Graph()>& write_graph, const EngineOptions& options, const Progress& progress) {
  const std::shared_future<bool> on_gpu = std::async(std::launch::async, choose_gpu, options);
  progress("Planning", 0, 1);
  const Graph graph = write_graph();
  const auto make_plan = [&](const PlanOptions& chosen) {
    precision_ = chosen.precision;
    plan_ = std::make_unique<Plan>(compile(graph, chosen));
  };

  // A driver takes about a second to start, and no time to be found missing. While it is busy, plan for a GPU.
  const bool driver_busy = on_gpu.wait_for(std::chrono::seconds(0)) != std::future_status::ready;
  if (driver_busy && options.device != Device::cpu) make_plan(plan_options(options, true));
  const PlanOptions chosen = plan_options(options, on_gpu.get());
  if (!plan_ || precision_ != chosen.precision) make_plan(chosen);
  progress("Planning", 1, 1);

  executor_ = on_gpu.get() ? cuda::load(*plan_, options.cuda, progress) : cpu::load(*plan_, progress);
}

}  // namespace tachy
