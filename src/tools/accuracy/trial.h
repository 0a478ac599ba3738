// Runs a model on a user's observations, again and again, each time rounded in another way.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "tools/accuracy/subject.h"

namespace tachy::accuracy {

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

  // The subject must outlive it.
  Trial(Subject& subject, const EngineOptions& options, Progress progress, Purpose purpose = Purpose::check);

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
  [[nodiscard]] bool is_quantized() const { return subject_.weights().stored_precision().has_value(); }
  [[nodiscard]] std::string fingerprint() { return subject_.weights().fingerprint(); }
  [[nodiscard]] size_t size() const { return subject_.size(); }

  // As the options say.
  Answers answer();
  Answers answer(const std::vector<Site>& sites);

  // In fp32 and without shortcuts: the answers, and the answers if the noise alone were different.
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

 private:
  // With these sites in place of the options' calibration and overrides.
  void load(Precision precision, std::vector<Site> sites, Instrument instrument);
  // With other noise from `first_seed` on, if that is given.
  Answers answer_all(const std::string& task, std::optional<uint64_t> first_seed = {});

  Subject& subject_;
  Progress progress_;
  Precision precision_;
  EngineOptions options_;
  std::vector<Site> sites_;
  std::vector<double> savings_;
  std::map<std::string, Format> usual_formats_;
  const Engine* engine_ = nullptr;  // The one that is loaded.
};

// `count` of the numbers below `total`, one from each of as many equal stretches; or all of them, if there are no more.
// Its place in the stretch varies, or of two robots that take turns only one would be seen.
std::vector<size_t> spread(size_t count, size_t total);

}  // namespace tachy::accuracy
