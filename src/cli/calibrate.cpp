#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "cli/check.h"
#include "cli/records.h"
#include "cli/terminal.h"
#include "core/write_file.h"

namespace tachy::cli {

void calibrate(const DataArguments& data, const accuracy::CalibrationOptions& wanted, const std::string& out,
               const EngineOptions& options) {
  check_writable(out);
  const Processor processor = open_policy(data.model, data.source);
  for (const std::string& choice : processor.spec().choices) notify("using", choice);
  const Samples samples = read_samples(data.data, data.samples, processor);
  accuracy::Trial trial(processor, samples.observations, options, show_progress);
  auto [calibration, answers, error, saving] = accuracy::calibrate(trial, wanted);

  calibration.measured = nlohmann::ordered_json{
      {"tachy", TACHY_VERSION},
      {"device", answers.device},
      {"observations", samples.names.size()},
      {"percentile", wanted.percentile},
      {"margin", wanted.margin},
      {"max_error", wanted.max_error},
      {"error", error}}.dump();
  write_file(out, calibration_text(calibration));
  notify("wrote", out);

  fmt::print("error      {:.3g} against fp32 (limit {}), on {} observations\n", error, wanted.max_error,
             samples.names.size());
  fmt::print("saturated  in {} of them\n", answers.saturated);
  fmt::print("p50        {:.2f} ms on {}\n", answers.p50_ms, answers.device);
  fmt::print("in FP8     {} of {} matmuls, with an estimated {:.0f}% of what FP8 can gain\n",
             std::ranges::count(calibration.sites, Precision::fp8, &Site::precision), calibration.sites.size(),
             100 * saving);
  for (const Site& site : calibration.sites) {
    if (site.precision != Precision::fp8) fmt::print("in bf16    {}\n", short_name(site));
  }
}

}  // namespace tachy::cli
