#include "tools/accuracy/calibrate.h"

#include <algorithm>
#include <numeric>

#include "core/error.h"
#include "core/percentile.h"
#include "graph/quantize.h"
#include "tools/accuracy/rules.h"

namespace tachy::accuracy {
namespace {

std::optional<float> range_of(const std::vector<float>& largest, const CalibrationOptions& options) {
  if (largest.empty()) return std::nullopt;
  const double range = percentile(largest, options.percentile) * options.margin;
  // Zeros say nothing about a scale, and neither does an overflow.
  return range >= kSmallestStaticRange && range <= kLargestStaticRange ? std::optional<float>(range) : std::nullopt;
}

bool has_static_scales(Precision precision) {
  return precision == Precision::fp8 || precision == Precision::int8 || precision == simulated(Format::nvfp4);
}

}  // namespace

Calibrated calibrate(Trial& trial, const CalibrationOptions& options) {
  const Precision precision = trial.precision();
  if (!format_of(precision)) {
    throw Error("the precision is {}, which has no scales; calibrate a narrower one", precision_name(precision));
  }
  if (trial.sites().empty())
    throw Error("there is nothing to calibrate: convolutions and thin matmuls are never quantised");
  const std::vector<double>& savings = trial.fp8_savings_ms();
  std::vector<Site> narrowest = trial.sites();
  std::vector<size_t> order;  // Of the sites that the precision can speed up, and that no override has settled.
  double possible = 0;
  for (size_t site = 0; site < narrowest.size(); ++site) {
    if (narrowest[site].precision) continue;
    // With a static scale, FP8 suits more matmuls than without.
    const bool is_free = precision == Precision::fp8 && !trial.is_quantized() && savings[site] > 0;
    narrowest[site].precision = is_free ? precision : trial.usual_precision(narrowest[site]);
    if (narrowest[site].precision != precision) continue;
    order.push_back(site);
    possible += savings[site];
  }

  RuleSearch search(trial, narrowest, order, spread(options.probes, trial.size()));
  if (options.rules.value_or(precision != Precision::fp8)) search.choose_rules();
  const Trial::Ranges ranges = trial.measure_ranges(search.sites());
  if (has_static_scales(precision) && has_fp8(trial.device())) {
    std::vector<std::optional<float>> found(narrowest.size());
    std::ranges::transform(ranges.largest, found.begin(), [&](const auto& seen) { return range_of(seen, options); });
    search.choose_ranges(found);
  }
  narrowest = search.sites();

  const auto try_widening = [&](std::span<const size_t> widened) {
    Calibrated tried{.calibration = {trial.fingerprint(), narrowest, precision}, .saving = 1};
    for (const size_t site : widened) {
      const Site& narrow = narrowest[site];
      tried.calibration.sites[site] = {narrow.weights, narrow.before_norm, Precision::bf16, narrow.range};
      tried.saving = std::max(tried.saving - savings[site] / possible, 0.0);
    }
    tried.answers = trial.answer(tried.calibration.sites);
    tried.error = relative_error(tried.answers.outputs, ranges.outputs);
    return tried;
  };
  Calibrated fastest = try_widening({});
  if (fastest.error <= options.max_error) return fastest;
  Calibrated best = try_widening(order);
  if (best.error > options.max_error) {
    throw Error("even in bf16 the error is {:.2g}, past --max-error {}; raise it, or serve with --precision fp32",
                best.error, options.max_error);
  }

  // Errors of different sites add as squares, so the first to widen is the one that adds most for what it saves.
  const std::vector<double> errors =
      trial.errors_alone(narrowest, worst(options.probes, fastest.answers.outputs, ranges.outputs));
  std::ranges::stable_sort(order, std::greater(),
                           [&](size_t site) { return errors[site] * errors[site] / savings[site]; });
  for (size_t too_few = 0, enough = order.size(); enough - too_few > 1;) {
    const size_t count = std::midpoint(too_few, enough);
    Calibrated tried = try_widening(std::span(order).first(count));
    (tried.error <= options.max_error ? enough : too_few) = count;
    if (enough == count) best = std::move(tried);
  }
  return best;
}

}  // namespace tachy::accuracy
