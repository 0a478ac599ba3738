// `tachy check` and `tachy calibrate`: a precision on a user's own data.
#include <fmt/ranges.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/write_file.h"
#include "tools/accuracy/calibrate.h"
#include "tools/accuracy/report.h"
#include "tools/command.h"

namespace tachy::tools {
namespace {

using namespace accuracy;

constexpr auto kData = Option::path("data",
                                    "For a policy, a recording of `serve` or `demo`, or with the Python package's "
                                    "command a LeRobot data set; for other models, a video, "
                                    "images, or a text file with a prompt on each line",
                                    "PATH")
                           .mandatory();
constexpr auto kMaxError = Option::number("max_error",
                                          "Largest relative error (default: 0.05 for actions and in calibrate, or else "
                                          "0.1; in check, 0.02 in bf16 and 1e-4 in fp32)",
                                          0, 1e9);
constexpr auto kMaxJointError =
    Option::number("max_joint_error", "A limit in robot units, for all joints or for each", 0, 1e9)
        .shown_as("X,Y,...")
        .repeated();
constexpr std::array<std::string_view, 2> kReferences{"fp32", "recorded"};
constexpr auto kAgainst =
    Option::choice("against", "The model in fp32 (the default), or a recording's own actions", kReferences);
constexpr auto kProbes =
    Option::integer("probes", "Samples that rank the matmuls (default: 4 for policies and encoders, or 0)", 0, 100'000);
constexpr auto kReport = Option::output("out", "The report", "FILE.html").defaulting_to("tachy-check.html");

constexpr auto kOut = Option::output("out", "The calibration to write", "FILE").mandatory();
constexpr auto kPercentile =
    Option::number("percentile", "Of the samples' maxima, sets a static range (default: 100)", 50, 100);
constexpr auto kMargin = Option::number("margin", "Widens each static range (default: 2.5)", 1, 1000);
constexpr auto kRuleProbes =
    Option::integer("probes", "Samples for trying rules and ranking matmuls (default: 8)", 1, 100'000);
constexpr auto kRules =
    Option::flag("rules", "Try smoothing, outlier columns and weights' rules (default: unless in fp8)");
constexpr auto kNoRules = Option::flag("no_rules", "Do not try those rules");

constexpr size_t kExamples = 5;

// Shows each warning once, and keeps it.
Samples read_samples(Model& model, const Invocation& call, std::vector<std::string>& warnings) {
  const Log log = [&](std::string_view kind, std::string_view message) {
    if (std::ranges::count(warnings, message) > 0) return;
    if (kind == "warning") warnings.emplace_back(message);
    call.reporter.log(kind, message);
  };
  return model.samples(*call.options.text(kData), {call.reporter.progress, log});
}

void compare(Report& report, const Samples& samples, const Outputs& expected, const Outputs& exact,
             const Outputs& with_other_noise) {
  const Outputs& actual = report.answers.outputs;
  report.error = relative_error(actual, expected);
  report.noise_error = relative_error(with_other_noise, exact);
  const std::vector<Deviation> errors = deviations(actual, expected, report.joints.size());
  const std::vector<Deviation> noises = deviations(with_other_noise, exact, report.joints.size());
  for (size_t i = 0; i < report.joints.size(); ++i) {
    report.joints[i].error = errors[i];
    report.joints[i].noise = noises[i];
  }
  for (size_t i = 0; i < actual.size(); ++i) {
    report.cases.push_back({relative_error({&actual[i], 1}, {&expected[i], 1}),
                            relative_error({&with_other_noise[i], 1}, {&exact[i], 1})});
  }
  for (const size_t i : worst(kExamples, actual, expected)) {
    report.worst.push_back(
        {samples.cases[i], report.cases[i].error, expected[i].sent, actual[i].sent, with_other_noise[i].sent});
  }
}

std::vector<Joint> joints_with(const std::vector<Field>& limits, const Samples& samples) {
  const size_t count = samples.joints;
  if (!limits.empty() && count == 0) throw Error("this model's answers have no joints; leave out --max-joint-error");
  if (limits.size() > 1 && limits.size() != count) {
    throw Error("--max-joint-error has {} values; expected one, or one for each of {} joints", limits.size(), count);
  }
  std::vector<Joint> joints(count);
  for (size_t i = 0; i < count; ++i) {
    joints[i].name = samples.joint_names.empty() ? fmt::format("joint {}", i) : samples.joint_names.at(i);
    if (!limits.empty()) joints[i].limit = number_of(limits[i % limits.size()]);
  }
  return joints;
}

double usual_limit(const Samples& samples, Precision precision) {
  // On Meta-World, a policy with an error of 0.04 succeeded as often as in fp32, and one with 0.09 less often.
  constexpr double kForActions = 0.05;
  if (samples.exact) return error_limit(Precision::fp8);
  return samples.joints > 0 ? std::min(error_limit(precision), kForActions) : error_limit(precision);
}

void run_check(const Invocation& call) {
  const Options& given = call.options;
  const EngineOptions options = call.engine();
  const std::string out = *given.text(kReport);
  const bool json = given.flag(kJson);
  const bool against_recorded = given.text(kAgainst) == "recorded";
  check_writable(out);
  const std::unique_ptr<Model> model = call.open();
  Report report{.model = call.source->name, .reference = against_recorded ? "recorded" : "fp32"};
  const Samples samples = read_samples(*model, call, report.warnings);
  report.data = samples.source.empty() ? *given.text(kData) : samples.source;
  if (options.precision == Precision::fp32 && options.overrides.empty() && !samples.exact && !against_recorded) {
    throw Error(
        "fp32 is what a precision is compared with; choose a narrower one, or compare it against the recorded actions");
  }
  if (against_recorded && !samples.cases.front().recorded)
    throw Error("{} has no recorded actions; leave out --against", report.data);
  report.joints = joints_with(given.fields({kMaxJointError}), samples);
  report.has_noise = samples.has_noise;

  Trial trial(samples, options, call.reporter.progress);
  const Precision precision = coarsest(trial.precision(), options.overrides);
  report.calibrated = trial.is_calibrated();
  report.candidate = fmt::format("{}{}{}{}", report.calibrated ? "calibrated " : "", precision_name(trial.precision()),
                                 overrides_text(options.overrides), samples.shortcut);
  report.limit = given.number(kMaxError).value_or(usual_limit(samples, precision));
  // As in calibrate, fp32 runs first: a sample that draws tokens keeps those of its first run.
  const auto [exact, with_other_noise] = trial.answer_with_two_noises();
  report.answers = trial.answer();
  if (trial.is_quantized() && !against_recorded) {
    call.reporter.log("warning",
                      report.warnings.emplace_back(
                          "the checkpoint is quantised, so fp32 has its rounded weights too; to see what those cost, "
                          "record the original in fp32 and use --against recorded"));
  }
  Outputs expected = exact.outputs;
  for (size_t i = 0; against_recorded && i < expected.size(); ++i) expected[i] = samples.cases[i].recorded(expected[i]);
  compare(report, samples, expected, exact.outputs, with_other_noise.outputs);
  if (!json) fmt::print("{}", errors_text(report));
  std::fflush(stdout);

  const size_t probes = given.integer(kProbes).value_or(samples.probes);
  if (precision != Precision::fp32 && probes > 0) {
    const std::vector<Site>& sites = trial.sites();
    const size_t runs = sites.size() * std::min(probes, samples.cases.size());
    call.reporter.log(
        "next", fmt::format("{} more requests, about {:.0f} s, to rank the matmuls; --probes 0 leaves that out", runs,
                            static_cast<double>(runs) * (exact.p50_ms + report.answers.p50_ms) / 1000));
    report.matmuls =
        contributions(sites, trial.errors_alone(sites, worst(probes, report.answers.outputs, exact.outputs)));
  }
  fmt::print("{}", json ? to_json(report) : matmuls_text(report));
  std::fflush(stdout);
  write_file(out, to_html(report));
  call.reporter.log("wrote", out);
  if (const auto failures = report.failures(); !failures.empty()) {
    throw Error("{}. Use a wider precision, or `tachy calibrate` for a mix", fmt::join(failures, "; "));
  }
}

void run_calibrate(const Invocation& call) {
  const Options& given = call.options;
  const std::string out = *given.text(kOut);
  check_writable(out);
  const CalibrationOptions usual;
  CalibrationOptions wanted{given.number(kMaxError).value_or(usual.max_error),
                            given.number(kPercentile).value_or(usual.percentile),
                            given.number(kMargin).value_or(usual.margin),
                            static_cast<size_t>(given.integer(kRuleProbes).value_or(usual.probes))};
  if (const auto rules = given.fields({kRules, kNoRules}); !rules.empty())
    wanted.rules = rules.back().key == kRules.name;
  const std::unique_ptr<Model> model = call.open();
  std::vector<std::string> warnings;
  const Samples samples = read_samples(*model, call, warnings);
  Trial trial(samples, call.engine(), call.reporter.progress, Trial::Purpose::calibrate);
  Calibrated result = accuracy::calibrate(trial, wanted);
  Calibration& calibration = result.calibration;
  const Answers& answers = result.answers;

  calibration.measured = nlohmann::ordered_json{
      {"tachy", TACHY_VERSION},
      {"device", answers.device},
      {"observations", samples.cases.size()},
      {"percentile", wanted.percentile},
      {"margin", wanted.margin},
      {"max_error", wanted.max_error},
      {"error",
       result.error}}.dump();
  write_file(out, calibration_text(calibration));
  call.reporter.log("wrote", out);

  fmt::print("error      {:.3g} against fp32 (limit {}), on {} observations\n", result.error, wanted.max_error,
             samples.cases.size());
  fmt::print("saturated  in {} of them\n", answers.saturated);
  fmt::print("p50        {:.2f} ms on {}\n", answers.p50_ms, answers.device);
  const Precision precision = calibration.precision;
  const auto count = [&](auto has) { return std::ranges::count_if(calibration.sites, has); };
  fmt::print("{:<10} {} of {} matmuls, with an estimated {:.0f}% of what that can gain\n",
             fmt::format("in {}", precision_name(precision)),
             count([&](const Site& site) { return site.precision == precision; }), calibration.sites.size(),
             100 * result.saving);
  fmt::print("of those   {} with a static range, {} smoothed, {} with outlier columns, {} with a rule of their own\n",
             count([&](const Site& site) { return site.precision == precision && site.range; }),
             count([](const Site& site) { return !site.smoothing.empty(); }),
             count([](const Site& site) { return !site.outliers.empty(); }),
             count([](const Site& site) { return site.rule || site.input_rule != InputRule::max; }));
  for (const Site& site : calibration.sites) {
    const Precision its = site.precision.value_or(precision);
    if (its != precision) fmt::print("in {:<7} {}\n", precision_name(its), short_name(site));
  }
}

}  // namespace

Command check() {
  return {
      "check",
      "Measure how far a precision (default: int8) moves the answers, and each joint",
      run_check,
      all_engine_options() + OptionTable{kData, kSamples, kMaxError, kMaxJointError, kAgainst, kProbes, kReport, kJson},
      {Option::Use::load, Option::Use::samples}};
}

Command calibrate() {
  return {"calibrate",
          "Find scale rules, static scales, and which matmuls must stay in bf16",
          run_calibrate,
          kPrecisionOptions + kDeviceOptions +
              OptionTable{kData, kSamples, kOut, kMaxError, kPercentile, kMargin, kRuleProbes, kRules, kNoRules},
          {Option::Use::load, Option::Use::samples}};
}

}  // namespace tachy::tools
