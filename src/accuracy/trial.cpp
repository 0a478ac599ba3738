#include "accuracy/trial.h"

#include <algorithm>
#include <chrono>
#include <cmath>

#include "core/error.h"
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

std::vector<size_t> spread(size_t count, size_t total) {
  std::vector<size_t> chosen(std::min(count, total));
  for (size_t i = 0; i < chosen.size(); ++i) chosen[i] = (2 * i + 1) * total / (2 * chosen.size());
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

std::vector<float> Trial::finish(size_t observation, std::span<const float> actions) const {
  return processor_.finish(actions, observations_[observation].state);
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
  std::ranges::sort(times);
  answers.p50_ms = times[(times.size() - 1) / 2];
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

std::vector<double> Trial::errors_alone(Precision precision, const std::vector<Site>& sites, size_t count) {
  if (sites.empty()) return {};
  ActionModel model = load(precision, Calibration{fingerprint(), sites}, Instrument::switches);
  const std::vector<size_t> chosen = spread(count, requests_.size());
  std::vector<Squares> sums(sites.size());
  int64_t done = 0;
  for (const size_t i : chosen) {
    const EntryPoint& entry = model.engine().plan().entries[model.entry_for({&requests_[i], 1})];
    const auto act_rounding = [&](std::optional<size_t> site) {
      std::vector<float> switches(sites.size());
      if (site) switches[*site] = 1;
      model.engine().executor().write(entry.inputs.at(kSwitches).buffer, 0, std::as_bytes(std::span(switches)));
      return finish(i, model.act(requests_[i]));
    };
    const std::vector<float> exact = act_rounding({});
    for (size_t site = 0; site < sites.size(); ++site) {
      add(sums[site], i, act_rounding(site), exact);
      progress_("Rounding each matmul alone", ++done, std::ssize(chosen) * std::ssize(sites));
    }
  }
  std::vector<double> errors(sites.size());
  std::ranges::transform(sums, errors.begin(), &Squares::error);
  return errors;
}

double Trial::Squares::error() const { return difference == 0 ? 0 : std::sqrt(difference / size); }

void Trial::add(Squares& sum, size_t observation, std::span<const float> actual,
                std::span<const float> expected) const {
  const std::vector<float> got = processor_.normalize_actions(actual, observations_[observation].state);
  const std::vector<float> wanted = processor_.normalize_actions(expected, observations_[observation].state);
  for (size_t i = 0; i < wanted.size(); ++i) {
    sum.difference += std::pow(double{got[i]} - wanted[i], 2);
    sum.size += std::pow(wanted[i], 2);
  }
}

double Trial::error(size_t observation, const Chunks& actual, const Chunks& expected) const {
  Squares sum;
  add(sum, observation, actual[observation], expected[observation]);
  return sum.error();
}

double Trial::error(const Chunks& actual, const Chunks& expected) const {
  Squares sum;
  for (size_t i = 0; i < expected.size(); ++i) add(sum, i, actual[i], expected[i]);
  return sum.error();
}

}  // namespace tachy::accuracy
