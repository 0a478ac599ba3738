// What a model runs on. A model holds no device: it names the graph that it needs, and a runner loads and launches it.
// The tools are runners that do more at each launch, which is how they work for every family.
#pragma once

#include <any>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "engine/engine.h"
#include "engine/ports.h"

namespace tachy {

// Told of an event of some kind, such as a "warning", or a choice that it is "using".
using Log = std::function<void(std::string_view kind, std::string_view message)>;

struct Reporter {
  Progress progress = no_progress;
  Log log = [](std::string_view /*kind*/, std::string_view /*message*/) {};

  void log_all(std::string_view kind, const std::vector<std::string>& messages) const {
    for (const std::string& message : messages) log(kind, message);
  }
};

// A graph that is written only when it is needed.
struct Blueprint {
  nn::WeightSource* weights = nullptr;
  std::function<Graph()> write;
  std::string key;                // With the same weights, equal keys must stand for equal graphs.
  std::vector<std::string> wide;  // Patterns of weights that stay in bf16 unless an override says otherwise.
  Stages stages;
};

// Adds what the blueprint and its checkpoint ask for. Throws if the calibration is another checkpoint's.
EngineOptions options_for(const Blueprint& blueprint, EngineOptions options);

inline constexpr auto kClipped =
    "a value was past its calibrated range, and was clipped; calibrate on more varied data, or with a larger --margin";

// One thread uses it at a time.
class Runner {
 public:
  explicit Runner(EngineOptions options, Reporter reporter = {})
      : reporter(std::move(reporter)), given_(std::move(options)) {}
  Runner(const Runner&) = delete;
  Runner& operator=(const Runner&) = delete;
  virtual ~Runner() = default;

  // Compiles, captures and allocates everything, in place of the last graph. It does nothing if this one is loaded.
  void load(const Blueprint& blueprint);
  [[nodiscard]] bool has_loaded(const Blueprint& blueprint) const {
    return engine_ && key_ == std::pair(blueprint.weights, blueprint.key);
  }

  // False during a load, whose progress is told on any thread and must not throw. Other progress may, to end a request.
  [[nodiscard]] bool has_graph() const { return engine_.has_value() && !is_loading_stage_; }

  // These need a graph to be loaded.
  [[nodiscard]] const Engine& engine() const { return engine_.value(); }
  [[nodiscard]] const std::vector<EntryPoint>& entries() const { return engine().plan().entries; }
  [[nodiscard]] const EngineOptions& options() const { return options_; }  // As `options_for` completed them.
  // Loads the entry point's stage if another is loaded, which ends the life of that one's ports.
  [[nodiscard]] Ports ports(size_t entry);
  // Throws if a value passes its calibrated range, unless `allows_clipping`.
  void run(size_t entry);
  // Returns the names of the matmuls at which one did, for a model that has its own rule.
  [[nodiscard]] std::vector<std::string> run_and_watch(size_t entry);

  // What a model remembers about the graph's state buffers, such as the tokens in a cache. A load forgets it.
  template <class State>
  State& state() {
    return state_.has_value() ? std::any_cast<State&>(state_) : state_.emplace<State>();
  }

  Reporter reporter;
  bool allows_clipping = false;
  int64_t clipped_launches = 0;

 protected:
  // Where inputs are written and outputs are read.
  virtual Executor& executor() { return engine().executor(); }
  virtual void launch(size_t entry) { executor().run(entry); }

 private:
  EngineOptions given_;
  EngineOptions options_;
  std::pair<nn::WeightSource*, std::string> key_;
  std::optional<Engine> engine_;
  bool is_loading_stage_ = false;
  std::any state_;
};

}  // namespace tachy
