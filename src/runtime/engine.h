// From a graph to something that runs, on the device that the user chose.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string_view>

#include "backends/cuda/cuda.h"
#include "backends/executor.h"
#include "core/progress.h"
#include "plan/compile.h"
#include "runtime/calibration.h"

namespace tachy {

enum class Device : uint8_t { automatic, cpu, cuda };

struct EngineOptions {
  Device device = Device::automatic;
  std::optional<Precision> precision;  // By default bf16 on a GPU and fp32 on the CPU; fp8 with a calibration.
  cuda::Options cuda;
  std::optional<Calibration> calibration;
  Instrument instrument = Instrument::none;  // On the calibration's sites.
};

std::string_view precision_name(Precision precision);
// Throws if there is none; `what` says where the name stood.
Precision precision_named(std::string_view name, std::string_view what);

PlanOptions plan_options(const EngineOptions& options, bool on_gpu);

// A plan, and the executor that it is loaded in.
class Engine {
 public:
  // Takes the graph as a function, so that it can be written while the GPU's driver starts.
  Engine(const std::function<Graph()>& write_graph, const EngineOptions& options, const Progress& progress);

  [[nodiscard]] const Plan& plan() const { return *plan_; }
  [[nodiscard]] Executor& executor() const { return *executor_; }
  [[nodiscard]] Precision precision() const { return precision_; }

 private:
  Precision precision_ = Precision::fp32;
  std::unique_ptr<const Plan> plan_;  // The executor points to it, so it must not move.
  std::unique_ptr<Executor> executor_;
};

}  // namespace tachy
