#include "tools/accuracy/trial.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "core/percentile.h"
#include "graph/quantize.h"
#include "io/tensors/safetensors.h"

namespace tachy::accuracy {
namespace {

Precision precision_for(const EngineOptions& options, const nn::WeightSource& weights) {
  if (options.precision) return *options.precision;
  if (options.calibration) return options.calibration->precision;
  return weights.stored_precision().value_or(StoredPrecision{Precision::int8}).precision;
}

EngineOptions in(Precision precision, EngineOptions options) {
  options.precision = precision;
  return options;
}

// The outputs that an instrument's entry point has after a request, which ran alone.
class Readings {
 public:
  Readings(const Plan& plan, const Ports& ports) : executor_(ports.executor), entry_(ports.entry) {
    for (const Step& step : entry_.steps) {
      for (const View* view : writes(step)) {
        if (!step.length || plan.buffers[view->buffer].region != Region::output) continue;
        int32_t count = 0;
        executor_.read(step.length->counts, 0, std::as_writable_bytes(std::span(&count, 1)));
        true_rows_[view->buffer] = step.length->base + count;
      }
    }
  }

  // Calls `visit(values, columns)` with the true rows of each output whose name starts with `prefix`.
  void each(const std::string& prefix, const std::function<void(const std::vector<float>&, size_t)>& visit) const {
    for (auto output = entry_.outputs.lower_bound(prefix);
         output != entry_.outputs.end() && output->first.starts_with(prefix); ++output) {
      const View& view = output->second;
      const int64_t rows = true_rows_.contains(view.buffer) ? true_rows_.at(view.buffer) : row_count(view.shape);
      std::vector<std::byte> bytes(bytes_of(view.dtype, rows * view.shape.back()));
      executor_.read(view.buffer, 0, bytes);
      visit(io::to_floats(HostTensor::from(view.dtype, {rows, view.shape.back()}, std::move(bytes))),
            view.shape.back());
    }
  }

 private:
  Executor& executor_;
  const EntryPoint& entry_;
  std::map<int, int64_t> true_rows_;  // Of each buffer that has padding.
};

void raise_to(std::vector<float>& largest, const std::vector<float>& values, size_t columns) {
  largest.resize(columns);
  for (size_t i = 0; i < values.size(); ++i) largest[i % columns] = std::max(largest[i % columns], std::abs(values[i]));
}

}  // namespace

double relative_error(std::span<const Output> actual, std::span<const Output> expected) {
  double difference = 0;
  double size = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    for (size_t at = 0; at < expected[i].normalized.size(); ++at) {
      difference += std::pow(double{actual[i].normalized[at]} - expected[i].normalized[at], 2);
      size += std::pow(expected[i].normalized[at], 2);
    }
  }
  return difference == 0 ? 0 : std::sqrt(difference / size);
}

std::vector<size_t> worst(size_t count, const Outputs& actual, const Outputs& expected) {
  std::vector<size_t> order(actual.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(),
                           [&](size_t i) { return relative_error({&actual[i], 1}, {&expected[i], 1}); });
  order.resize(std::min(count, order.size()));
  return order;
}

Trial::Trial(const Samples& samples, const EngineOptions& options, Progress progress, Purpose purpose)
    : samples_(samples),
      progress_(std::move(progress)),
      precision_(precision_for(options, *samples.blueprint.weights)),
      options_(options_for(samples.blueprint, in(precision_, options))) {
  const Graph written = samples.blueprint.write();
  const bool plain = plan_options(options_, true).plain;
  usual_formats_ =
      quantized_weights(written, {.precision = precision_, .as_stored = options_.as_stored, .plain = plain});
  const Graph graph = before_rounding(written, plain);
  if (options_.calibration && purpose == Purpose::check) sites_ = options_.calibration->sites;
  std::set<std::string> listed;
  for (const Site& site : sites_) listed.insert(site.weights.begin(), site.weights.end());
  for (Site& site : find_sites(graph)) {
    std::erase_if(site.weights, [&](const std::string& weight) { return listed.contains(weight); });
    sites_.push_back(std::move(site));
  }
  sites_ = with_overrides(graph, std::move(sites_), options_.overrides);
  std::erase_if(sites_, [](const Site& site) { return site.weights.empty(); });
  savings_ = tachy::fp8_savings_ms(graph, sites_, cuda::gpu_named("h100").peaks);
}

Precision Trial::usual_precision(const Site& site) const {
  const auto found = usual_formats_.find(site.weights.front());
  if (found == usual_formats_.end()) return Precision::bf16;
  return found->second == format_of(precision_) ? precision_ : precision_of(found->second);
}

void Trial::Watcher::launch(size_t entry) {
  if (before) before(ports(entry));
  Runner::launch(entry);
  if (after) after(ports(entry));
}

void Trial::load(const EngineOptions& options, const Blueprint& blueprint) {
  runner_.emplace(options, Reporter{progress_}).load(blueprint);
  runner_->reporter = {};
  runner_->allows_clipping = true;
}

void Trial::load(Precision precision, std::vector<Site> sites, Instrument instrument) {
  const Calibration calibration{fingerprint(), std::move(sites), precision, "{}", plan_options(options_, true).plain};
  load({options_.device, precision, options_.cuda, calibration, instrument}, samples_.blueprint);
}

Answers Trial::answer_all(const std::string& task, Variation variation) {
  Answers answers{.device = runner_->engine().executor().usage().device};
  std::vector<double> times;
  for (size_t i = 0; i < size(); ++i) {
    progress_(task, static_cast<int64_t>(i), static_cast<int64_t>(size()));
    samples_.cases[i].fetch();
    const auto start = Clock::now();
    answers.outputs.push_back(run(i, variation));
    times.push_back(ms_since(start));
    answers.saturated += std::exchange(runner_->clipped_launches, 0) > 0 ? 1 : 0;
    if (variation.seed) ++*variation.seed;
  }
  progress_(task, 1, 1);
  answers.p50_ms = percentile(times, 50);
  return answers;
}

Answers Trial::answer() {
  load(options_, samples_.blueprint);
  return answer_all(fmt::format("Running in {}", precision_name(precision_)));
}

Answers Trial::answer(const std::vector<Site>& sites) {
  load(precision_, sites, Instrument::none);
  return answer_all(fmt::format("Running in {}", precision_name(precision_)));
}

std::pair<Answers, Answers> Trial::answer_with_two_noises() {
  constexpr uint64_t kUnusualSeed = uint64_t{1} << 63;  // No request can name one so large.
  load({options_.device, Precision::fp32, options_.cuda}, samples_.exact.value_or(samples_.blueprint));
  const Answers exact = answer_all("Running in fp32", {.exact = true});
  return {exact, samples_.has_noise ? answer_all("Running with other noise", {kUnusualSeed, true}) : exact};
}

Trial::Ranges Trial::measure_ranges(const std::vector<Site>& sites) {
  load(Precision::fp32, sites, Instrument::ranges);
  Ranges ranges{.largest = std::vector<std::vector<float>>(sites.size())};
  runner_->after = [&](const Ports& ports) {
    const Readings readings(runner_->engine().plan(), ports);
    for (size_t site = 0; site < sites.size(); ++site) {
      std::vector<float> largest;
      readings.each(site_outputs(site), [&](const auto& values, size_t one) { raise_to(largest, values, one); });
      if (!largest.empty()) ranges.largest[site].push_back(largest.front());
    }
  };
  for (size_t i = 0; i < size(); ++i) {
    ranges.outputs.push_back(run(i));
    progress_("Measuring ranges", static_cast<int64_t>(i) + 1, static_cast<int64_t>(size()));
  }
  return ranges;
}

std::vector<Trial::Columns> Trial::measure_columns(const std::vector<Site>& sites, std::span<const size_t> chosen) {
  load(Precision::fp32, sites, Instrument::inputs);
  std::vector<Columns> found(sites.size());
  runner_->after = [&](const Ports& ports) {
    const Readings readings(runner_->engine().plan(), ports);
    for (size_t site = 0; site < sites.size(); ++site) {
      Columns& its = found[site];
      readings.each(site_outputs(site), [&](const auto& values, size_t count) { raise_to(its.inputs, values, count); });
      readings.each(weight_outputs(site),
                    [&](const auto& values, size_t /*one*/) { raise_to(its.weights, values, values.size()); });
    }
  };
  int64_t done = 0;
  for (const size_t i : chosen) {
    run(i);
    progress_("Measuring columns", ++done, std::ssize(chosen));
  }
  return found;
}

std::vector<double> Trial::local_errors(const std::vector<Site>& sites, std::span<const size_t> chosen) {
  load(precision_, sites, Instrument::errors);
  std::vector<double> errors(sites.size());
  runner_->after = [&](const Ports& ports) {
    const Readings readings(runner_->engine().plan(), ports);
    for (size_t site = 0; site < sites.size(); ++site) {
      readings.each(site_outputs(site), [&](const auto& values, size_t /*one*/) {
        errors[site] = std::accumulate(values.begin(), values.end(), errors[site]);
      });
    }
  };
  int64_t done = 0;
  for (const size_t i : chosen) {
    run(i);
    progress_("Trying a rule", ++done, std::ssize(chosen));
  }
  return errors;
}

std::vector<double> Trial::errors_alone(const std::vector<Site>& sites, std::span<const size_t> chosen) {
  if (sites.empty()) return {};
  load(precision_, sites, Instrument::switches);
  Outputs exact;
  std::vector<Outputs> rounded(sites.size());
  int64_t done = 0;
  for (const size_t i : chosen) {
    const auto act_rounding = [&](std::optional<size_t> site) {
      std::vector<float> switches(sites.size());
      if (site) switches[*site] = 1;
      runner_->before = [&](const Ports& ports) {
        if (ports.entry.inputs.contains(kSwitches)) ports.write(kSwitches, switches);
      };
      return run(i);
    };
    exact.push_back(act_rounding({}));
    for (size_t site = 0; site < sites.size(); ++site) {
      rounded[site].push_back(act_rounding(site));
      progress_("Rounding each matmul alone", ++done, std::ssize(chosen) * std::ssize(sites));
    }
  }
  std::vector<double> errors(sites.size());
  std::ranges::transform(rounded, errors.begin(),
                         [&](const Outputs& outputs) { return relative_error(outputs, exact); });
  return errors;
}

}  // namespace tachy::accuracy
