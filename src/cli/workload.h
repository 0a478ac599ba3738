// Made-up work, for the commands that measure or check rather than act.
#pragma once

#include <memory>
#include <random>
#include <vector>

#include "cli/commands.h"
#include "tasks/policy/action_model.h"
#include "tasks/policy/processing/processor.h"

namespace tachy::cli {

// Whether the name stands for random weights of the published size: pi05, pi0, or pi05_trained for π0.5 with real-time
// chunking in trained mode.
bool is_random_model(const std::string& name);
// Width and height, from --frame.
std::pair<int64_t, int64_t> frame_size(const std::string& text, std::string_view flag = "--frame");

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
  // Throws unless a whole batch of such frames fits one launch.
  RandomInputs(const WorkloadArguments& arguments, const Workload& workload);

  // Both ends are included.
  int64_t between(int64_t lowest, int64_t highest);
  ActionRequest request(int64_t cameras, int64_t tokens);
  // Of the workload's size. The first request has `tokens`; the others have as many or fewer.
  std::vector<ActionRequest> batch(int64_t cameras, int64_t tokens);
  // With a state in the training range, and as many words as fit in `tokens`, which may be none.
  Observation observation(const Processor& processor, int64_t cameras, int64_t tokens);

 private:
  Frame frame();
  std::vector<float> normal(int64_t count);
  std::vector<float> robot_units(const Normalizer& normalizer, int64_t rows, int64_t width);

  pi05::Config config_;
  RequestRange range_;
  bool continued_;
  int64_t height_ = 0;
  int64_t width_ = 0;
  std::vector<uint8_t> pixels_;
  std::mt19937_64 random_;
};

}  // namespace tachy::cli
