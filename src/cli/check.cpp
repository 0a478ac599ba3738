#include "cli/check.h"

#include <fmt/format.h>

#include <cstdio>

#include "cli/samples.h"
#include "cli/terminal.h"
#include "core/error.h"
#include "core/write_file.h"
#include "tools/accuracy/report.h"

namespace tachy::cli {
namespace {

using namespace accuracy;

void compare(Report& report, const Samples& samples, const Chunks& expected, const Chunks& exact,
             const Chunks& with_other_noise) {
  const Chunks& actual = report.answers.chunks;
  report.error = relative_error(actual, expected);
  report.noise_error = relative_error(with_other_noise, exact);
  const std::vector<Deviation> errors = deviations(actual, expected, report.joints.size());
  const std::vector<Deviation> noises = deviations(with_other_noise, exact, report.joints.size());
  for (size_t i = 0; i < report.joints.size(); ++i) report.joints[i] = {errors[i], noises[i], report.joints[i].limit};
  for (size_t i = 0; i < actual.size(); ++i) {
    report.cases.push_back({samples.names[i], samples.prompts[i], relative_error({&actual[i], 1}, {&expected[i], 1}),
                            relative_error({&with_other_noise[i], 1}, {&exact[i], 1}), expected[i].sent, actual[i].sent,
                            with_other_noise[i].sent});
  }
}

std::vector<Joint> joints_with(const std::vector<double>& limits, size_t count) {
  if (limits.size() > 1 && limits.size() != count) {
    throw Error("--max-joint-error has {} values; expected one, or one for each of {} joints", limits.size(), count);
  }
  std::vector<Joint> joints(count);
  for (size_t i = 0; i < count && !limits.empty(); ++i) joints[i].limit = limits[i % limits.size()];
  return joints;
}

}  // namespace

void check(const DataArguments& data, const CheckArguments& arguments, const EngineOptions& options) {
  check_writable(arguments.out);
  const std::vector<int64_t>& steps = data.video.computed_steps;
  if (options.precision == Precision::fp32 && options.overrides.empty() && steps.empty() &&
      !arguments.against_recorded) {
    throw Error(
        "fp32 is what a precision is compared with; choose a narrower one, or compare it against the recorded actions");
  }
  const Samples samples = read_samples(data);
  if (arguments.against_recorded && !samples.recorded)
    throw Error("a video has no recorded actions; leave out --against");
  std::vector<Joint> joints = joints_with(arguments.max_joint_error, samples.joints);

  Trial trial(*samples.subject, options, show_progress);
  const Precision precision = coarsest(trial.precision(), options.overrides);
  const std::string caching = steps.empty() ? "" : fmt::format(" at steps {}", fmt::join(steps, ","));
  Report report{.model = data.model,
                .data = data.data,
                .candidate = fmt::format("{}{}{}{}", trial.is_calibrated() ? "calibrated " : "",
                                         precision_name(trial.precision()), overrides_text(options.overrides), caching),
                .reference = arguments.against_recorded ? "recorded" : "fp32",
                .answers = trial.answer(),
                .calibrated = trial.is_calibrated(),
                .warnings = samples.warnings,
                .limit = arguments.max_error.value_or(error_limit(steps.empty() ? precision : Precision::fp8)),
                .joints = std::move(joints)};
  if (trial.is_quantized() && !arguments.against_recorded) {
    notify("warning", report.warnings.emplace_back(
                          "the checkpoint is quantised, so fp32 has its rounded weights too; to see what those cost, "
                          "record the original in fp32 and use --against recorded"));
  }
  const auto [exact, with_other_noise] = trial.answer_with_two_noises();
  compare(report, samples, arguments.against_recorded ? samples.recorded(exact.chunks) : exact.chunks, exact.chunks,
          with_other_noise.chunks);
  if (!arguments.json) fmt::print("{}", errors_text(report));
  std::fflush(stdout);

  // Ranking takes a run for each matmul, which on a video is hours.
  const size_t probes = arguments.probes.value_or(samples.recorded ? 4 : 0);
  if (precision != Precision::fp32 && probes > 0) {
    const std::vector<Site>& sites = trial.sites();
    const size_t runs = sites.size() * std::min(probes, samples.names.size());
    notify("next", fmt::format("{} more requests, about {:.0f} s, to rank the matmuls; --probes 0 leaves that out",
                               runs, static_cast<double>(runs) * (exact.p50_ms + report.answers.p50_ms) / 1000));
    report.matmuls =
        contributions(sites, trial.errors_alone(sites, worst(probes, report.answers.chunks, exact.chunks)));
  }
  fmt::print("{}", arguments.json ? to_json(report) : matmuls_text(report));
  std::fflush(stdout);
  write_file(arguments.out, to_html(report));
  notify("wrote", arguments.out);
  if (const auto failures = report.failures(); !failures.empty()) {
    throw Error("{}. Use a wider precision, or `tachy calibrate` for a mix", fmt::join(failures, "; "));
  }
}

}  // namespace tachy::cli
