// From a graph to something that runs, on the device that the user chose.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string_view>

#include "backends/cuda/cuda.h"
#include "backends/executor.h"
#include "core/progress.h"
#include "engine/calibration.h"
#include "engine/options.h"
#include "plan/compile.h"

namespace tachy {

enum class Device : uint8_t { automatic, cpu, cuda };

// The parts of a graph that can be loaded in turn, if they do not fit the GPU together. They share no state, and a
// stage forgets its own when another is used.
struct Stages {
  std::vector<size_t> starts;  // The first entry point of each stage but the first.
  bool always = false;         // Whether to load them in turn even if they fit.
};

struct EngineOptions {
  Device device = Device::automatic;
  // By default the calibration's or a quantised checkpoint's, and otherwise bf16 on a GPU and fp32 on the CPU.
  std::optional<Precision> precision;
  cuda::Options cuda;
  std::optional<Calibration> calibration;
  Instrument instrument = Instrument::none;  // On the calibration's sites.
  std::vector<Override> overrides;
  bool as_stored = false;  // These two as in PlanOptions; `for_weights` sets them.
  bool plain = false;
  Stages stages;
};

inline constexpr std::array<std::string_view, 3> kKernelsNames{"best", "portable", "vendor"};

// The options of every model: those that choose its precision, a calibration, and its device.
extern const OptionTable kPrecisionOptions;
extern const OptionTable kCalibrationOptions;
extern const OptionTable kDeviceOptions;
inline OptionTable all_engine_options() { return kPrecisionOptions + kCalibrationOptions + kDeviceOptions; }
EngineOptions engine_options(const Options& options);

// The relative L2 error of normalised outputs that a precision must stay within.
double error_limit(Precision precision);
// The CPU has, and GPUs from sm_89 on. Static ranges need it, in any precision, to notice saturation.
bool has_fp8(Device device);

// From "PATTERN=PRECISION". Throws if it is not that.
Override override_named(std::string_view text);
// Each in that form, after a space.
std::string overrides_text(const std::vector<Override>& overrides);
// The one with the largest errors.
Precision coarsest(Precision precision, const std::vector<Override>& overrides);

// Unless the options ask for another format, a quantised checkpoint runs as it was saved. Throws if the calibration is
// another checkpoint's.
EngineOptions for_weights(EngineOptions options, nn::WeightSource& weights);
PlanOptions plan_options(const EngineOptions& options, bool on_gpu);

// A plan, and the executor that it is loaded in.
class Engine {
 public:
  // Takes the graph as a function, so that it can be written while the GPU's driver starts.
  Engine(const std::function<Graph()>& write_graph, const EngineOptions& options, const Progress& progress);

  [[nodiscard]] const Plan& plan() const { return *plan_; }
  // If stages are loaded in turn, it runs only the present one, and lasts until `load_stage_of` is called.
  [[nodiscard]] Executor& executor() const { return *executor_; }
  [[nodiscard]] bool has_loaded(size_t entry) const { return first_ <= entry && entry < end_; }
  void load_stage_of(size_t entry, const Progress& progress);
  // Its counts include the stages that have been freed.
  [[nodiscard]] Usage usage() const;
  [[nodiscard]] Precision precision() const { return precision_; }
  [[nodiscard]] bool is_on_gpu() const { return is_on_gpu_; }

 private:
  void load(const Progress& progress);

  cuda::Options cuda_;
  Stages stages_;
  Precision precision_ = Precision::fp32;
  bool is_on_gpu_ = false;
  std::unique_ptr<const Plan> plan_;  // The executor points to one of these, so they must not move.
  std::unique_ptr<const Plan> stage_;
  size_t first_ = 0;  // The entry points that are loaded.
  size_t end_ = 0;
  Usage freed_;
  std::unique_ptr<Executor> executor_;
};

}  // namespace tachy
