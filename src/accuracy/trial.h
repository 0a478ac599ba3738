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
  // To calibrate, it sets aside the calibration that a quantised checkpoint may bring.
  enum class Purpose : uint8_t { check, calibrate };

  // Throws if an observation does not fit the policy.
  Trial(Processor processor, std::vector<Observation> observations, const EngineOptions& options, Progress progress,
        Purpose purpose = Purpose::check);

  // The precision under trial: the options', or else their calibration's or the checkpoint's, or else fp8.
  [[nodiscard]] Precision precision() const { return precision_; }
  // Every site, with what the calibration and the overrides choose.
  [[nodiscard]] const std::vector<Site>& sites() const { return sites_; }
  [[nodiscard]] const std::vector<double>& fp8_savings_ms() const { return savings_; }
  // What the precision alone would give it. That spares the matmuls that make tokens, and follows a checkpoint's
  // formats.
  [[nodiscard]] Precision usual_precision(const Site& site) const;
  [[nodiscard]] Device device() const { return options_.device; }
  [[nodiscard]] bool is_calibrated() const { return options_.calibration.has_value(); }
  [[nodiscard]] bool is_quantized() const { return checkpoint_.stored_precision().has_value(); }
  [[nodiscard]] std::string fingerprint() { return checkpoint_.fingerprint(); }
  [[nodiscard]] const PolicySpec& spec() const { return processor_.spec(); }
  [[nodiscard]] size_t size() const { return requests_.size(); }

  // As the options say.
  Answers answer();
  Answers answer(const std::vector<Site>& sites);

  // In fp32: the answers, and the answers if the noise alone were different.
  std::pair<Answers, Answers> answer_with_two_noises();

  struct Ranges {
    Chunks chunks;
    std::vector<std::vector<float>> largest;  // For each site, each observation's largest magnitude there.
  };
  // In fp32, over every denoising step.
  Ranges measure_ranges(const std::vector<Site>& sites);

  // The largest magnitude of each column at a site. Both are empty if no request reached it.
  struct Columns {
    std::vector<float> inputs;
    std::vector<float> weights;
  };
  // These three give a result for each of `sites`, over the `chosen` observations.
  std::vector<Columns> measure_columns(const std::vector<Site>& sites, std::span<const size_t> chosen);
  // The sum of the squares of what rounding changes in its own products, when its input is exact.
  std::vector<double> local_errors(const std::vector<Site>& sites, std::span<const size_t> chosen);
  // The error of the actions if it alone is rounded.
  std::vector<double> errors_alone(const std::vector<Site>& sites, std::span<const size_t> chosen);

  // Actions in robot units from elsewhere, normalised by how far they lie from `own`.
  [[nodiscard]] Chunks adopt(const std::vector<std::vector<float>>& actions, Chunks own) const;

 private:
  ActionModel load(const EngineOptions& options);
  // With these sites in place of the options' calibration and overrides.
  ActionModel load(Precision precision, std::vector<Site> sites, Instrument instrument);
  Answers answer(ActionModel& model, std::span<const ActionRequest> requests, const std::string& task) const;
  [[nodiscard]] Chunk finish(size_t observation, std::span<const float> actions) const;
  [[nodiscard]] std::vector<float> without_padding(std::span<const float> normalized) const;

  Processor processor_;
  std::vector<Observation> observations_;
  std::vector<ActionRequest> requests_;
  Progress progress_;
  pi05::Checkpoint checkpoint_;
  Precision precision_;
  EngineOptions options_;
  std::vector<Site> sites_;
  std::vector<double> savings_;
  std::map<std::string, Format> usual_formats_;
};

// `count` of the numbers below `total`, one from each of as many equal stretches; or all of them, if there are no more.
// Its place in the stretch varies, or of two robots that take turns only one would be seen.
std::vector<size_t> spread(size_t count, size_t total);

}  // namespace tachy::accuracy
