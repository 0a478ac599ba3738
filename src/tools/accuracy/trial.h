// Runs a model on a user's observations, again and again, each time rounded in another way.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "engine/workload.h"

namespace tachy::accuracy {

// One for each sample.
using Outputs = std::vector<Output>;

// Relative L2, of the normalised numbers.
double relative_error(std::span<const Output> actual, std::span<const Output> expected);
// The `count` observations with the largest errors. A few such often make most of the whole.
std::vector<size_t> worst(size_t count, const Outputs& actual, const Outputs& expected);

struct Answers {
  Outputs outputs;
  int64_t saturated = 0;  // How many of the requests went past a static scale.
  double p50_ms = 0;
  std::string device;
};

// Only one model is loaded at a time.
class Trial {
 public:
  // To calibrate, it sets aside the calibration that a quantised checkpoint may bring.
  enum class Purpose : uint8_t { check, calibrate };

  // The samples must outlive it.
  Trial(const Samples& samples, const EngineOptions& options, Progress progress, Purpose purpose = Purpose::check);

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
  [[nodiscard]] bool is_quantized() const { return samples_.blueprint.weights->stored_precision().has_value(); }
  [[nodiscard]] std::string fingerprint() { return samples_.blueprint.weights->fingerprint(); }
  [[nodiscard]] size_t size() const { return samples_.cases.size(); }

  // As the options say.
  Answers answer();
  Answers answer(const std::vector<Site>& sites);

  // In fp32 and without shortcuts: the answers, and the answers if the noise alone were different.
  std::pair<Answers, Answers> answer_with_two_noises();

  struct Ranges {
    Outputs outputs;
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

 private:
  // Calls these around each launch.
  class Watcher final : public Runner {
   public:
    using Runner::Runner;
    std::function<void(const Ports&)> before;
    std::function<void(const Ports&)> after;

   private:
    void launch(size_t entry) override;
  };

  void load(const EngineOptions& options, const Blueprint& blueprint);
  Output run(size_t sample, const Variation& variation = {}) { return samples_.cases[sample].run(*runner_, variation); }
  // With these sites in place of the options' calibration and overrides.
  void load(Precision precision, std::vector<Site> sites, Instrument instrument);
  // Each sample gets the seed after the last one's.
  Answers answer_all(const std::string& task, Variation variation = {});

  const Samples& samples_;
  Progress progress_;
  Precision precision_;
  EngineOptions options_;
  std::vector<Site> sites_;
  std::vector<double> savings_;
  std::map<std::string, Format> usual_formats_;
  std::optional<Watcher> runner_;
};

}  // namespace tachy::accuracy
