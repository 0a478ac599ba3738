// Runs a policy on a user's observations, again and again, each time rounded in another way.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "models/pi05/checkpoint.h"
#include "runtime/policy.h"

namespace tachy::accuracy {

// Both are [chunk, action width].
struct Chunk {
  std::vector<float> normalized;  // As the model gave it, so that the joints weigh alike and no limit hides an error.
  std::vector<float> sent;        // In robot units.
};
// One for each observation.
using Chunks = std::vector<Chunk>;

// Relative L2, of normalised actions.
double relative_error(std::span<const Chunk> actual, std::span<const Chunk> expected);
// The `count` observations with the largest errors. A few such often make most of the whole.
std::vector<size_t> worst(size_t count, const Chunks& actual, const Chunks& expected);

struct Answers {
  Chunks chunks;
  int64_t saturated = 0;  // How many of the requests went past a static scale.
  double p50_ms = 0;
  std::string device;
};

// Only one model is loaded at a time.
class Trial {
 public:
  // Throws if an observation does not fit the policy. Of `options`, only the device and its kernels are kept.
  Trial(Processor processor, std::vector<Observation> observations, const EngineOptions& options, Progress progress);

  // With nothing chosen.
  [[nodiscard]] const std::vector<Site>& sites() const { return sites_; }
  [[nodiscard]] const std::vector<double>& fp8_savings_ms() const { return savings_; }
  [[nodiscard]] std::string fingerprint() { return checkpoint_.fingerprint(); }
  [[nodiscard]] const PolicySpec& spec() const { return processor_.spec(); }

  Answers answer(Precision precision, const std::optional<Calibration>& calibration = {});

  // In fp32: the answers, and the answers if the noise alone were different.
  std::pair<Answers, Answers> answer_with_two_noises();

  struct Ranges {
    Chunks chunks;
    std::vector<std::vector<float>> largest;  // For each site, each observation's largest magnitude there.
  };
  // In fp32, over every denoising step.
  Ranges measure_ranges();

  // For each of `sites`, the error that rounding it alone causes, over the `chosen` observations.
  std::vector<double> errors_alone(Precision precision, const std::vector<Site>& sites, std::span<const size_t> chosen);

  // Actions in robot units from elsewhere, normalised by how far they lie from `own`.
  [[nodiscard]] Chunks adopt(const std::vector<std::vector<float>>& actions, Chunks own) const;

 private:
  ActionModel load(Precision precision, std::optional<Calibration> calibration, Instrument instrument);
  Answers answer(ActionModel& model, std::span<const ActionRequest> requests, const std::string& task) const;
  [[nodiscard]] Chunk finish(size_t observation, std::span<const float> actions) const;
  [[nodiscard]] std::vector<float> without_padding(std::span<const float> normalized) const;

  Processor processor_;
  std::vector<Observation> observations_;
  std::vector<ActionRequest> requests_;
  EngineOptions options_;
  Progress progress_;
  pi05::Checkpoint checkpoint_;
  std::vector<Site> sites_;
  std::vector<double> savings_;
};

// `count` of the numbers below `total`, one from each of as many equal stretches; or all of them, if there are no more.
// Its place in the stretch varies, or of two robots that take turns only one would be seen.
std::vector<size_t> spread(size_t count, size_t total);

}  // namespace tachy::accuracy
