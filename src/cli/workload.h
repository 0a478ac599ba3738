// Made-up work, for the commands that measure or check rather than act.
#pragma once

#include <memory>
#include <random>
#include <vector>

#include "cli/commands.h"
#include "runtime/action_model.h"
#include "runtime/processor.h"

namespace tachy::cli {

// The model name that stands for random weights of the published size.
inline constexpr auto kRandomModel = "pi05";

// A model, not yet loaded, and the requests that the arguments describe.
struct Workload {
  // What --tokens and --min-tokens mean when they are left out.
  enum class Lengths : uint8_t { usual, all };

  explicit Workload(const WorkloadArguments& arguments, Lengths lengths = Lengths::usual);

  [[nodiscard]] ActionModel load(const EngineOptions& options) const;

  std::unique_ptr<nn::WeightSource> weights;
  pi05::Config config;
  RequestRange range;
};

// Inputs that differ on every call, and are the same in every run. Their frames point into this object.
class RandomInputs {
 public:
  RandomInputs(const WorkloadArguments& arguments, const pi05::Config& config);

  // Both ends are included.
  int64_t between(int64_t lowest, int64_t highest);
  ActionRequest request(int64_t cameras, int64_t tokens);
  // With a state in the training range, and as many words as fit in `tokens`, which may be none.
  Observation observation(const Processor& processor, int64_t cameras, int64_t tokens);

 private:
  Frame frame();
  std::vector<float> noise();

  pi05::Config config_;
  int64_t height_ = 0;
  int64_t width_ = 0;
  std::vector<uint8_t> pixels_;
  std::mt19937_64 random_;
};

}  // namespace tachy::cli
