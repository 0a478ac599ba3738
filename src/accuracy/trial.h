// Runs a policy on a user's observations, again and again, each time rounded in another way.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "models/pi05/checkpoint.h"
#include "runtime/policy.h"

namespace tachy::accuracy {

// For each observation, [chunk, action width] in robot units.
using Chunks = std::vector<std::vector<float>>;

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

  // For each of `sites`, the error that rounding it alone causes, over `count` of the observations.
  std::vector<double> errors_alone(Precision precision, const std::vector<Site>& sites, size_t count);

  // The relative L2 error of one observation's actions, or of all. It is taken once they are normalised, so that the
  // joints' units weigh alike.
  [[nodiscard]] double error(size_t observation, const Chunks& actual, const Chunks& expected) const;
  [[nodiscard]] double error(const Chunks& actual, const Chunks& expected) const;

 private:
  struct Squares {
    double difference = 0;
    double size = 0;

    [[nodiscard]] double error() const;
  };

  ActionModel load(Precision precision, std::optional<Calibration> calibration, Instrument instrument);
  Answers answer(ActionModel& model, std::span<const ActionRequest> requests, const std::string& task) const;
  [[nodiscard]] std::vector<float> finish(size_t observation, std::span<const float> actions) const;
  void add(Squares& sum, size_t observation, std::span<const float> actual, std::span<const float> expected) const;

  Processor processor_;
  std::vector<Observation> observations_;
  std::vector<ActionRequest> requests_;
  EngineOptions options_;
  Progress progress_;
  pi05::Checkpoint checkpoint_;
  std::vector<Site> sites_;
  std::vector<double> savings_;
};

// `count` of the numbers below `total`, evenly spread; or all of them, if there are no more.
std::vector<size_t> spread(size_t count, size_t total);

}  // namespace tachy::accuracy
