#include "accuracy/trial.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <numeric>

#include "core/error.h"
#include "core/percentile.h"
#include "runtime/noise.h"

namespace tachy::accuracy {
namespace {

template <class T>
std::vector<T> read(Executor& executor, int buffer, int64_t count) {
  std::vector<T> values(count);
  executor.read(buffer, 0, std::as_writable_bytes(std::span(values)));
  return values;
}

// Of each output buffer that has padding rows, how many rows the last request, which ran alone, filled.
std::map<int, int64_t> true_rows(const Plan& plan, const EntryPoint& entry, Executor& executor) {
  std::map<int, int64_t> rows;
  for (const Step& step : entry.steps) {
    for (const View* view : writes(step)) {
      if (!step.length || plan.buffers[view->buffer].region != Region::output) continue;
      rows[view->buffer] = step.length->base + read<int32_t>(executor, step.length->counts, 1).front();
    }
  }
  return rows;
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
             Progress progress)
    : processor_(std::move(processor)),
      observations_(std::move(observations)),
      options_(options),
      progress_(std::move(progress)),
      checkpoint_(spec().weights, spec().settings) {
  for (const Observation& observation : observations_) requests_.push_back(processor_.prepare(observation));
  const Graph graph = before_rounding(write_action_graph(checkpoint_, checkpoint_.config(), every_request(spec())));
  sites_ = find_sites(graph);
  savings_ = tachy::fp8_savings_ms(graph, sites_);
}

ActionModel Trial::load(Precision precision, std::optional<Calibration> calibration, Instrument instrument) {
  EngineOptions options = options_;
  options.precision = precision;
  options.calibration = std::move(calibration);
  options.instrument = instrument;
  return {checkpoint_, checkpoint_.config(), every_request(spec()), options, progress_};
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

Answers Trial::answer(Precision precision, const std::optional<Calibration>& calibration) {
  ActionModel model = load(precision, calibration, Instrument::none);
  return answer(model, requests_, fmt::format("Acting in {}", precision_name(precision)));
}

std::pair<Answers, Answers> Trial::answer_with_two_noises() {
  constexpr uint64_t kUnusualSeed = uint64_t{1} << 63;  // No request can name one so large.
  ActionModel model = load(Precision::fp32, {}, Instrument::none);
  std::vector<ActionRequest> others = requests_;
  for (size_t i = 0; i < others.size(); ++i)
    others[i].noise = seeded_noise(kUnusualSeed + i, std::ssize(others[i].noise));
  return {answer(model, requests_, "Acting in fp32"), answer(model, others, "Acting with other noise")};
}

Trial::Ranges Trial::measure_ranges() {
  ActionModel model = load(Precision::fp32, Calibration{fingerprint(), sites_}, Instrument::ranges);
  Executor& executor = model.engine().executor();
  Ranges ranges{.largest = std::vector<std::vector<float>>(sites_.size())};
  for (size_t i = 0; i < requests_.size(); ++i) {
    const EntryPoint& entry = model.engine().plan().entries[model.entry_for({&requests_[i], 1})];
    ranges.chunks.push_back(finish(i, model.act(requests_[i])));
    const std::map<int, int64_t> padded = true_rows(model.engine().plan(), entry, executor);
    for (size_t site = 0; site < sites_.size(); ++site) {
      std::optional<float> largest;
      for (auto output = entry.outputs.lower_bound(range_outputs(site));
           output != entry.outputs.end() && output->first.starts_with(range_outputs(site)); ++output) {
        const View& view = output->second;
        const int64_t rows = padded.contains(view.buffer) ? padded.at(view.buffer) : element_count(view.shape);
        largest = std::max(largest.value_or(0), std::ranges::max(read<float>(executor, view.buffer, rows)));
      }
      if (largest) ranges.largest[site].push_back(*largest);
    }
    progress_("Measuring ranges", static_cast<int64_t>(i) + 1, std::ssize(requests_));
  }
  return ranges;
}

std::vector<double> Trial::errors_alone(Precision precision, const std::vector<Site>& sites,
                                        std::span<const size_t> chosen) {
  if (sites.empty()) return {};
  ActionModel model = load(precision, Calibration{fingerprint(), sites}, Instrument::switches);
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
