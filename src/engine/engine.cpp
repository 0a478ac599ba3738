#include "engine/engine.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <future>

#include "backends/cpu/cpu.h"
#include "backends/cuda/memory.h"
#include "core/error.h"
#include "plan/stage.h"

namespace tachy {
namespace {

constexpr std::array<std::string_view, 3> kDeviceNames{"auto", "cpu", "cuda"};
constexpr auto kDevice = Option::choice("device", "Where to run (default: a GPU if there is one)", kDeviceNames);
constexpr auto kKernels = Option::choice("kernels", "Which GPU kernels to use (default: best)", kKernelsNames);
constexpr auto kNoDependentLaunch = Option::flag("no_dependent_launch", "Do not overlap GPU kernels");
constexpr auto kPrecision = Option::choice(
    "precision",
    "The large matmuls' precision (default: a calibration's or a quantised checkpoint's; or else bf16 on a GPU, "
    "fp32 on the CPU, and int8 in check and calibrate)",
    kPrecisionNames);
constexpr auto kOverride =
    Option::text("override", "A precision for weights that match a glob; the last wins", "PATTERN=PRECISION")
        .repeated();
constexpr auto kCalibration = Option::path("calibration", "A file that `tachy calibrate` wrote", "FILE");

// Whether to run on a GPU. Throws if the options ask for what this machine lacks.
bool choose_gpu(const EngineOptions& options) {
  if (options.device == Device::cpu) return false;
  if (const auto reason = cuda::unavailable()) {
    if (options.device == Device::cuda) throw Error("there is no GPU to run on: {}. Use --device cpu", *reason);
    return false;
  }
  const cuda::Gpu gpu = cuda::gpu();
  const auto is_static_int8 = [](const Site& site) { return site.precision == Precision::int8 && site.range; };
  if (!gpu.has_fp8() && std::ranges::any_of(plan_options(options, true).sites, is_static_int8)) {
    throw Error("{} (sm_{}) has no FP8, in which static ranges are watched; run `tachy calibrate` on this GPU",
                gpu.name, gpu.capability);
  }
  return true;
}

bool simulates(const PlanOptions& options) {
  return is_simulated(coarsest(options.precision, options.overrides)) ||
         std::ranges::any_of(options.sites,
                             [](const Site& site) { return site.precision && is_simulated(*site.precision); });
}

// Otherwise a later stage would fail only after the earlier ones had done their work, and a server in every request.
void check_that_each_stage_fits(const Plan& plan, const Stages& stages) {
  const int64_t needed = footprint(plan, stages.starts).loading;
  const auto [free, total] = cuda::memory_info();
  if (needed <= free) return;
  throw OutOfMemory(
      "too little GPU memory: the model's largest stage needs {:.2f} GB, and {:.2f} of the GPU's {:.2f} GB are free. "
      "Stop other programs on it, choose a narrower --precision, or use --device cpu",
      static_cast<double>(needed) / 1e9, static_cast<double>(free) / 1e9, static_cast<double>(total) / 1e9);
}

}  // namespace

const OptionTable kPrecisionOptions{kPrecision, kOverride};
const OptionTable kCalibrationOptions{kCalibration};
const OptionTable kDeviceOptions{kDevice, kKernels, kNoDependentLaunch};

EngineOptions engine_options(const Options& options) {
  EngineOptions chosen{.device = options.choice<Device>(kDevice).value_or(Device::automatic),
                       .cuda = {options.choice<cuda::Kernels>(kKernels).value_or(cuda::Kernels::best),
                                !options.flag(kNoDependentLaunch)}};
  if (const auto name = options.text(kPrecision)) chosen.precision = precision_named(*name, kPrecision.name);
  if (const auto file = options.text(kCalibration)) chosen.calibration = read_calibration(*file);
  std::ranges::transform(options.texts(kOverride), std::back_inserter(chosen.overrides), override_named);
  return chosen;
}

double error_limit(Precision precision) {
  return precision == Precision::fp32 ? 1e-4 : precision == Precision::bf16 ? 0.02 : 0.10;
}

bool has_fp8(Device device) { return device == Device::cpu || cuda::unavailable() || cuda::gpu().has_fp8(); }

Override override_named(std::string_view text) {
  const size_t equals = text.rfind('=');
  if (equals == std::string_view::npos || std::ranges::any_of(text, [](char c) { return c <= ' ' || c > '~'; })) {
    throw Error("the override is '{:.200}'; expected PATTERN=PRECISION without spaces, such as '*down_proj*=bf16'",
                text);
  }
  return {std::string(text.substr(0, equals)), precision_named(text.substr(equals + 1), "an override's precision")};
}

std::string overrides_text(const std::vector<Override>& overrides) {
  std::string text;
  for (const Override& each : overrides) text += fmt::format(" {}={}", each.pattern, precision_name(each.precision));
  return text;
}

Precision coarsest(Precision precision, const std::vector<Override>& overrides) {
  for (const Override& each : overrides) precision = std::ranges::max(precision, each.precision, {}, coarseness);
  return precision;
}

EngineOptions for_weights(EngineOptions options, nn::WeightSource& weights) {
  if (options.calibration && !options.precision) options.precision = options.calibration->precision;
  if (const std::optional<StoredPrecision> stored = weights.stored_precision()) {
    const Precision precision = options.precision.value_or(stored->precision);
    options.precision = precision;
    options.as_stored = format_of(precision) && format_of(precision) == format_of(stored->precision);
    options.plain = options.as_stored && stored->plain;
    if (options.as_stored && stored->calibration && !options.calibration) {
      // The precision may be the stored one's simulation.
      options.calibration = read_calibration(*stored->calibration);
      options.calibration->precision = precision;
      for (Site& site : options.calibration->sites) {
        if (site.precision == stored->precision) site.precision = precision;
      }
    }
  }
  if (options.calibration) check_calibration(*options.calibration, weights);
  return options;
}

PlanOptions plan_options(const EngineOptions& options, bool on_gpu) {
  const std::optional<Calibration>& calibration = options.calibration;
  const Precision usual = on_gpu ? Precision::bf16 : Precision::fp32;
  const Precision precision = options.precision.value_or(calibration ? calibration->precision : usual);
  if (calibration && precision != calibration->precision) {
    throw Error("a calibration is for {}, and the precision is {}; leave one of them out",
                precision_name(calibration->precision), precision_name(precision));
  }
  return {.precision = precision,
          .block_scales = options.cuda.kernels != cuda::Kernels::vendor,
          .as_stored = options.as_stored,
          .plain = options.plain || (calibration && calibration->plain),
          .sites = calibration ? calibration->sites : std::vector<Site>{},
          .overrides = options.overrides,
          .instrument = options.instrument};
}

Engine::Engine(const std::function<Graph()>& write_graph, const EngineOptions& options, const Progress& progress)
    : cuda_(options.cuda), stages_(options.stages) {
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
  is_on_gpu_ = on_gpu.get();
  const PlanOptions chosen = plan_options(options, is_on_gpu_);
  if (is_on_gpu_ && simulates(chosen) && cuda::has_block_arithmetic(options.cuda)) {
    PlanOptions native = chosen;
    native.block_arithmetic = true;
    make_plan(native);
    progress("Planning", 1, 1);
    try {
      load(progress);
      return;
    } catch (const cuda::NoRightKernel&) {
      plan_.reset();  // The simulation runs instead, and its load reports the fault.
    }
  }
  if (!plan_ || precision_ != chosen.precision) make_plan(chosen);
  progress("Planning", 1, 1);
  load(progress);
}

void Engine::load(const Progress& progress) {
  if (!stages_.always) {
    try {
      executor_ = is_on_gpu_ ? cuda::load(*plan_, cuda_, progress) : cpu::load(*plan_, progress);
      end_ = plan_->entries.size();
      return;
    } catch (const OutOfMemory&) {
      if (stages_.starts.empty()) throw;
    }
  }
  if (is_on_gpu_) check_that_each_stage_fits(*plan_, stages_);
  load_stage_of(0, progress);
}

void Engine::load_stage_of(size_t entry, const Progress& progress) {
  if (executor_) freed_ = usage();
  executor_.reset();
  first_ = end_ = 0;
  const auto next = std::ranges::upper_bound(stages_.starts, entry);
  const size_t first = next == stages_.starts.begin() ? 0 : *std::prev(next);
  const size_t end = next == stages_.starts.end() ? plan_->entries.size() : *next;
  stage_ = std::make_unique<Plan>(stage_of(*plan_, first, end));
  executor_ = is_on_gpu_ ? cuda::load(*stage_, cuda_, progress) : cpu::load(*stage_, progress);
  first_ = first;
  end_ = end;
}

Usage Engine::usage() const {
  Usage usage = executor_->usage();
  usage.device_bytes = std::max(usage.device_bytes, freed_.device_bytes);
  usage.compilations += freed_.compilations;
  usage.captures += freed_.captures;
  usage.allocations += freed_.allocations;
  return usage;
}

}  // namespace tachy
