#include "accuracy/trial.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <numeric>
#include <set>

#include "core/error.h"
#include "core/percentile.h"
#include "graph/quantize.h"
#include "runtime/noise.h"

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

// The outputs that an instrument's plan has after a request, which ran alone.
class Readings {
 public:
  Readings(const ActionModel& model, const ActionRequest& request)
      : executor_(model.engine().executor()), entry_(model.engine().plan().entries[model.entry_for({&request, 1})]) {
    for (const Step& step : entry_.steps) {
      for (const View* view : writes(step)) {
        if (!step.length || model.engine().plan().buffers[view->buffer].region != Region::output) continue;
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

Trial::Trial(Processor processor, std::vector<Observation> observations, const EngineOptions& options,
             Progress progress, Purpose purpose)
    : processor_(std::move(processor)),
      observations_(std::move(observations)),
      progress_(std::move(progress)),
      checkpoint_(spec().weights, spec().settings),
      precision_(precision_for(options, checkpoint_)),
      options_(for_weights(in(precision_, options), checkpoint_)) {
  for (const Observation& observation : observations_) requests_.push_back(processor_.prepare(observation));
  const Graph written = write_action_graph(checkpoint_, checkpoint_.config(), every_request(spec()));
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
  savings_ = tachy::fp8_savings_ms(graph, sites_);
}

Precision Trial::usual_precision(const Site& site) const {
  const auto found = usual_formats_.find(site.weights.front());
  if (found == usual_formats_.end()) return Precision::bf16;
  return found->second == format_of(precision_) ? precision_ : precision_of(found->second);
}

ActionModel Trial::load(const EngineOptions& options) {
  return {checkpoint_, checkpoint_.config(), every_request(spec()), options, progress_};
}

ActionModel Trial::load(Precision precision, std::vector<Site> sites, Instrument instrument) {
  return load(
      {options_.device, precision, options_.cuda, Calibration{fingerprint(), std::move(sites), precision}, instrument});
}

Chunk Trial::finish(size_t observation, std::span<const float> actions) const {
  const Observation& given = observations_[observation];
  return {without_padding(actions), processor_.finish(actions, given.state, given.continuation)};
}

std::vector<float> Trial::without_padding(std::span<const float> normalized) const {
  std::vector<float> kept;
  for (auto row = normalized.begin(); row != normalized.end(); row += spec().settings.action_width) {
    kept.insert(kept.end(), row, row + spec().action_width);
  }
  return kept;
}

Answers Trial::answer(ActionModel& model, std::span<const ActionRequest> requests, const std::string& task) const {
  Answers answers{.device = model.engine().executor().usage().device};
  std::vector<double> times;
  for (size_t i = 0; i < requests.size(); ++i) {
    progress_(task, static_cast<int64_t>(i), std::ssize(requests));
    const auto start = std::chrono::steady_clock::now();
    const Outcome outcome = model.answer(requests[i]);
    times.push_back(std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count());
    answers.chunks.push_back(finish(i, outcome.actions));
    answers.saturated += outcome.saturated.empty() ? 0 : 1;
  }
  progress_(task, 1, 1);
  answers.p50_ms = percentile(times, 50);
  return answers;
}

Answers Trial::answer() {
  ActionModel model = load(options_);
  return answer(model, requests_, fmt::format("Acting in {}", precision_name(precision_)));
}

Answers Trial::answer(const std::vector<Site>& sites) {
  ActionModel model = load(precision_, sites, Instrument::none);
  return answer(model, requests_, fmt::format("Acting in {}", precision_name(precision_)));
}

std::pair<Answers, Answers> Trial::answer_with_two_noises() {
  constexpr uint64_t kUnusualSeed = uint64_t{1} << 63;  // No request can name one so large.
  ActionModel model = load({options_.device, Precision::fp32, options_.cuda});
  std::vector<ActionRequest> others = requests_;
  for (size_t i = 0; i < others.size(); ++i)
    others[i].noise = seeded_noise(kUnusualSeed + i, std::ssize(others[i].noise));
  return {answer(model, requests_, "Acting in fp32"), answer(model, others, "Acting with other noise")};
}

Trial::Ranges Trial::measure_ranges(const std::vector<Site>& sites) {
  ActionModel model = load(Precision::fp32, sites, Instrument::ranges);
  Ranges ranges{.largest = std::vector<std::vector<float>>(sites.size())};
  for (size_t i = 0; i < requests_.size(); ++i) {
    ranges.chunks.push_back(finish(i, model.act(requests_[i])));
    const Readings readings(model, requests_[i]);
    for (size_t site = 0; site < sites.size(); ++site) {
      std::vector<float> largest;
      readings.each(site_outputs(site), [&](const auto& values, size_t one) { raise_to(largest, values, one); });
      if (!largest.empty()) ranges.largest[site].push_back(largest.front());
    }
    progress_("Measuring ranges", static_cast<int64_t>(i) + 1, std::ssize(requests_));
  }
  return ranges;
}

std::vector<Trial::Columns> Trial::measure_columns(const std::vector<Site>& sites, std::span<const size_t> chosen) {
  ActionModel model = load(Precision::fp32, sites, Instrument::inputs);
  std::vector<Columns> found(sites.size());
  int64_t done = 0;
  for (const size_t i : chosen) {
    model.act(requests_[i]);
    const Readings readings(model, requests_[i]);
    for (size_t site = 0; site < sites.size(); ++site) {
      Columns& its = found[site];
      readings.each(site_outputs(site), [&](const auto& values, size_t count) { raise_to(its.inputs, values, count); });
      readings.each(weight_outputs(site),
                    [&](const auto& values, size_t /*one*/) { raise_to(its.weights, values, values.size()); });
    }
    progress_("Measuring columns", ++done, std::ssize(chosen));
  }
  return found;
}

std::vector<double> Trial::local_errors(const std::vector<Site>& sites, std::span<const size_t> chosen) {
  ActionModel model = load(precision_, sites, Instrument::errors);
  std::vector<double> errors(sites.size());
  int64_t done = 0;
  for (const size_t i : chosen) {
    model.act(requests_[i]);
    const Readings readings(model, requests_[i]);
    for (size_t site = 0; site < sites.size(); ++site) {
      readings.each(site_outputs(site), [&](const auto& values, size_t /*one*/) {
        errors[site] = std::accumulate(values.begin(), values.end(), errors[site]);
      });
    }
    progress_("Trying a rule", ++done, std::ssize(chosen));
  }
  return errors;
}

std::vector<double> Trial::errors_alone(const std::vector<Site>& sites, std::span<const size_t> chosen) {
  if (sites.empty()) return {};
  ActionModel model = load(precision_, sites, Instrument::switches);
  Chunks exact;
  std::vector<Chunks> rounded(sites.size());
  int64_t done = 0;
  for (const size_t i : chosen) {
    const EntryPoint& entry = model.engine().plan().entries[model.entry_for({&requests_[i], 1})];
    const auto act_rounding = [&](std::optional<size_t> site) {
      std::vector<float> switches(sites.size());
      if (site) switches[*site] = 1;
      model.engine().executor().write(entry.inputs.at(kSwitches).buffer, 0, std::as_bytes(std::span(switches)));
      return finish(i, model.act(requests_[i]));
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

Chunks Trial::adopt(const std::vector<std::vector<float>>& actions, Chunks own) const {
  for (size_t i = 0; i < own.size(); ++i) {
    const auto theirs = without_padding(processor_.normalize_actions(actions[i], observations_[i].state));
    const auto ours = without_padding(processor_.normalize_actions(own[i].sent, observations_[i].state));
    for (size_t at = 0; at < ours.size(); ++at) own[i].normalized[at] += theirs[at] - ours[at];
    own[i].sent = actions[i];
  }
  return own;
}

}  // namespace tachy::accuracy
