#include "tools/accuracy/trial.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <numeric>
#include <set>

#include "core/error.h"
#include "core/percentile.h"
#include "graph/quantize.h"
#include "io/tensors/safetensors.h"

namespace tachy::accuracy {
namespace {

Precision precision_for(const EngineOptions& options, const nn::WeightSource& weights) {
  if (options.precision) return *options.precision;
  if (options.calibration) return options.calibration->precision;
  return weights.stored_precision().value_or(StoredPrecision{Precision::fp8}).precision;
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

double relative_error(std::span<const Chunk> actual, std::span<const Chunk> expected) {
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

std::vector<size_t> worst(size_t count, const Chunks& actual, const Chunks& expected) {
  std::vector<size_t> order(actual.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(),
                           [&](size_t i) { return relative_error({&actual[i], 1}, {&expected[i], 1}); });
  order.resize(std::min(count, order.size()));
  return order;
}

std::vector<size_t> spread(size_t count, size_t total) {
  std::vector<size_t> chosen(std::min(count, total));
  for (size_t i = 0; i < chosen.size(); ++i) {
    const size_t first = i * total / chosen.size();
    chosen[i] = first + (i * 2654435761 >> 16) % ((i + 1) * total / chosen.size() - first);
  }
  return chosen;
}

Trial::Trial(Subject& subject, const EngineOptions& options, Progress progress, Purpose purpose)
    : subject_(subject),
      progress_(std::move(progress)),
      precision_(precision_for(options, subject.weights())),
      options_(for_weights(in(precision_, options), subject.weights())) {
  const Graph written = subject.graph();
  usual_formats_ = quantized_weights(written, {.precision = precision_, .as_stored = options_.as_stored});
  const Graph graph = before_rounding(written);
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

void Trial::load(Precision precision, std::vector<Site> sites, Instrument instrument) {
  const Calibration calibration{fingerprint(), std::move(sites), precision};
  engine_ = &subject_.load({options_.device, precision, options_.cuda, calibration, instrument},
                           Subject::Shortcuts::as_given, progress_);
}

Answers Trial::answer_all(const std::string& task, std::optional<uint64_t> first_seed) {
  Answers answers{.device = engine_->executor().usage().device};
  std::vector<double> times;
  for (size_t i = 0; i < size(); ++i) {
    progress_(task, static_cast<int64_t>(i), static_cast<int64_t>(size()));
    const auto start = std::chrono::steady_clock::now();
    Subject::Reply reply = subject_.answer({i, first_seed ? std::optional(*first_seed + i) : std::nullopt});
    times.push_back(std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count());
    answers.chunks.push_back(std::move(reply.chunk));
    answers.saturated += reply.saturated ? 1 : 0;
  }
  progress_(task, 1, 1);
  answers.p50_ms = percentile(times, 50);
  return answers;
}

Answers Trial::answer() {
  engine_ = &subject_.load(options_, Subject::Shortcuts::as_given, progress_);
  return answer_all(fmt::format("Acting in {}", precision_name(precision_)));
}

Answers Trial::answer(const std::vector<Site>& sites) {
  load(precision_, sites, Instrument::none);
  return answer_all(fmt::format("Acting in {}", precision_name(precision_)));
}

std::pair<Answers, Answers> Trial::answer_with_two_noises() {
  constexpr uint64_t kUnusualSeed = uint64_t{1} << 63;  // No request can name one so large.
  engine_ = &subject_.load({options_.device, Precision::fp32, options_.cuda}, Subject::Shortcuts::none, progress_);
  return {answer_all("Acting in fp32"), answer_all("Acting with other noise", kUnusualSeed)};
}

Trial::Ranges Trial::measure_ranges(const std::vector<Site>& sites) {
  load(Precision::fp32, sites, Instrument::ranges);
  Ranges ranges{.largest = std::vector<std::vector<float>>(sites.size())};
  const auto read = [&](const Ports& ports) {
    const Readings readings(engine_->plan(), ports);
    for (size_t site = 0; site < sites.size(); ++site) {
      std::vector<float> largest;
      readings.each(site_outputs(site), [&](const auto& values, size_t one) { raise_to(largest, values, one); });
      if (!largest.empty()) ranges.largest[site].push_back(largest.front());
    }
  };
  for (size_t i = 0; i < size(); ++i) {
    ranges.chunks.push_back(subject_.answer({.observation = i, .after = read}).chunk);
    progress_("Measuring ranges", static_cast<int64_t>(i) + 1, static_cast<int64_t>(size()));
  }
  return ranges;
}

std::vector<Trial::Columns> Trial::measure_columns(const std::vector<Site>& sites, std::span<const size_t> chosen) {
  load(Precision::fp32, sites, Instrument::inputs);
  std::vector<Columns> found(sites.size());
  const auto read = [&](const Ports& ports) {
    const Readings readings(engine_->plan(), ports);
    for (size_t site = 0; site < sites.size(); ++site) {
      Columns& its = found[site];
      readings.each(site_outputs(site), [&](const auto& values, size_t count) { raise_to(its.inputs, values, count); });
      readings.each(weight_outputs(site),
                    [&](const auto& values, size_t /*one*/) { raise_to(its.weights, values, values.size()); });
    }
  };
  int64_t done = 0;
  for (const size_t i : chosen) {
    subject_.answer({.observation = i, .after = read});
    progress_("Measuring columns", ++done, std::ssize(chosen));
  }
  return found;
}

std::vector<double> Trial::local_errors(const std::vector<Site>& sites, std::span<const size_t> chosen) {
  load(precision_, sites, Instrument::errors);
  std::vector<double> errors(sites.size());
  const auto read = [&](const Ports& ports) {
    const Readings readings(engine_->plan(), ports);
    for (size_t site = 0; site < sites.size(); ++site) {
      readings.each(site_outputs(site), [&](const auto& values, size_t /*one*/) {
        errors[site] = std::accumulate(values.begin(), values.end(), errors[site]);
      });
    }
  };
  int64_t done = 0;
  for (const size_t i : chosen) {
    subject_.answer({.observation = i, .after = read});
    progress_("Trying a rule", ++done, std::ssize(chosen));
  }
  return errors;
}

std::vector<double> Trial::errors_alone(const std::vector<Site>& sites, std::span<const size_t> chosen) {
  if (sites.empty()) return {};
  load(precision_, sites, Instrument::switches);
  Chunks exact;
  std::vector<Chunks> rounded(sites.size());
  int64_t done = 0;
  for (const size_t i : chosen) {
    const auto act_rounding = [&](std::optional<size_t> site) {
      std::vector<float> switches(sites.size());
      if (site) switches[*site] = 1;
      const auto set = [&](const Ports& ports) {
        if (ports.entry.inputs.contains(kSwitches)) ports.write(kSwitches, switches);
      };
      return subject_.answer({.observation = i, .before = set}).chunk;
    };
    exact.push_back(act_rounding({}));
    for (size_t site = 0; site < sites.size(); ++site) {
      rounded[site].push_back(act_rounding(site));
      progress_("Rounding each matmul alone", ++done, std::ssize(chosen) * std::ssize(sites));
    }
  }
  std::vector<double> errors(sites.size());
  std::ranges::transform(rounded, errors.begin(), [&](const Chunks& chunks) { return relative_error(chunks, exact); });
  return errors;
}

}  // namespace tachy::accuracy
