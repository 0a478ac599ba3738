#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "cli/check.h"
#include "cli/samples.h"
#include "cli/terminal.h"
#include "core/write_file.h"

namespace tachy::cli {

void calibrate(const DataArguments& data, const accuracy::CalibrationOptions& wanted, const std::string& out,
               const EngineOptions& options) {
  check_writable(out);
  const Samples samples = read_samples(data);
  accuracy::Trial trial(*samples.subject, options, show_progress, accuracy::Trial::Purpose::calibrate);
  accuracy::Calibrated result = accuracy::calibrate(trial, wanted);
  Calibration& calibration = result.calibration;
  const accuracy::Answers& answers = result.answers;

  calibration.measured = nlohmann::ordered_json{
      {"tachy", TACHY_VERSION},
      {"device", answers.device},
      {"observations", samples.names.size()},
      {"percentile", wanted.percentile},
      {"margin", wanted.margin},
      {"max_error", wanted.max_error},
      {"error",
       result.error}}.dump();
  write_file(out, calibration_text(calibration));
  notify("wrote", out);

  fmt::print("error      {:.3g} against fp32 (limit {}), on {} observations\n", result.error, wanted.max_error,
             samples.names.size());
  fmt::print("saturated  in {} of them\n", answers.saturated);
  fmt::print("p50        {:.2f} ms on {}\n", answers.p50_ms, answers.device);
  const Precision precision = calibration.precision;
  const auto count = [&](auto has) { return std::ranges::count_if(calibration.sites, has); };
  fmt::print("{:<10} {} of {} matmuls, with an estimated {:.0f}% of what that can gain\n",
             fmt::format("in {}", precision_name(precision)),
             count([&](const Site& site) { return site.precision == precision; }), calibration.sites.size(),
             100 * result.saving);
  fmt::print("of those   {} with a static range, {} smoothed, {} with outlier columns, {} by another rule than max\n",
             count([&](const Site& site) { return site.precision == precision && site.range; }),
             count([](const Site& site) { return !site.smoothing.empty(); }),
             count([](const Site& site) { return !site.outliers.empty(); }),
             count([](const Site& site) { return site.rule != Rule::max || site.input_rule != InputRule::max; }));
  for (const Site& site : calibration.sites) {
    const Precision its = site.precision.value_or(precision);
    if (its != precision) fmt::print("in {:<7} {}\n", precision_name(its), short_name(site));
  }
}

}  // namespace tachy::cli
