// Candidates are timed in place, because a kernel's time depends on its neighbours: on what they leave in L2, and on
// whether they leave it room to start early.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "backends/cuda/executor.h"
#include "backends/cuda/tuning_table.h"

namespace tachy::cuda {
namespace {

constexpr size_t kCandidates = 28;
constexpr size_t kFinalists = 4;
constexpr double kWorthTuning = 0.004;  // Of the entry point's time.
constexpr double kLongMs = 0.2;         // A longer step's neighbours make no difference to it.
constexpr int kRuns = 5;

double total_ms(const std::vector<StepTime>& times) {
  return std::transform_reduce(times.begin(), times.end(), 0.0, std::plus(),
                               [](const StepTime& time) { return time.ms; });
}

class Tuner {
 public:
  Tuner(CudaExecutor& executor, size_t entry) : executor_(executor), entry_(entry), table_(card()) {
    const std::vector<Step>& steps = executor.plan().entries.at(entry).steps;
    const std::vector<StepTime> times = executor.profile(entry);
    for (size_t i = 0; i < steps.size(); ++i) kinds_[signature(executor.task(steps[i]))].steps.push_back(i);
    const double least_ms = kWorthTuning * total_ms(times);
    std::erase_if(kinds_, [&](const auto& kind) { return kind.second.ms(times) < least_ms; });
    for (auto& [key, kind] : kinds_) {
      kind.trials = {{times[kind.steps.front()].kernel}};
      for (const Candidate& candidate : candidates(executor.task(steps[kind.steps.front()]))) {
        if (kind.trials.size() < kCandidates && candidate.name() != kind.trials.front().name) {
          kind.trials.push_back({candidate.name()});
        }
      }
    }
  }

  // In round r every kind of step tries its candidate r, and is charged its own time.
  void heats(const Progress& progress) {
    std::vector<std::vector<Launch>> rounds;
    size_t count = 0;
    for (const auto& [key, kind] : kinds_) count = std::max(count, kind.trials.size());
    for (size_t round = 0; round < count; ++round) {
      for (const auto& [key, kind] : kinds_) table_.set(key, kind.trials[round % kind.trials.size()].name);
      rounds.push_back(schedule());
    }
    executor_.launcher().load(rounds, progress);
    for (size_t round = 0; round < count; ++round) {
      const std::vector<StepTime> times = executor_.profile(rounds[round], kRuns);
      for (auto& [key, kind] : kinds_) {
        Trial& trial = kind.trials[round % kind.trials.size()];
        if (executor_.launcher().is_clean(rounds[round][kind.steps.front()]))
          trial.ms = std::min(trial.ms, kind.ms(times));
      }
      progress("Timing candidates", static_cast<int64_t>(round) + 1, std::ssize(rounds));
    }
    for (auto& [key, kind] : kinds_) {
      std::ranges::stable_sort(kind.trials, {}, &Trial::ms);
      table_.set(key, kind.trials.front().name);
    }
  }

  // One kind at a time tries its best few among the others' best, and is charged the time of its neighbours too.
  void finals(const Progress& progress) {
    int64_t done = 0;
    for (auto& [key, kind] : kinds_) {
      if (kind.trials.front().ms > kLongMs * static_cast<double>(kind.steps.size())) {
        progress("Timing the best", ++done, std::ssize(kinds_));
        continue;
      }
      const auto timed = std::ranges::count_if(kind.trials, [](const Trial& trial) { return std::isfinite(trial.ms); });
      kind.trials.resize(std::clamp<size_t>(timed, 1, kFinalists));
      for (Trial& trial : kind.trials) {
        table_.set(key, trial.name);
        trial.ms = kind.ms(executor_.profile(schedule(), kRuns), 2);
      }
      table_.set(key, std::ranges::min(kind.trials, {}, &Trial::ms).name);
      progress("Timing the best", ++done, std::ssize(kinds_));
    }
  }

  std::filesystem::path finish() {
    executor_.replace(entry_, schedule());
    return table_.save();
  }

 private:
  struct Trial {
    std::string name;
    double ms = std::numeric_limits<double>::infinity();
  };

  struct Kind {
    std::vector<size_t> steps;
    std::vector<Trial> trials;

    // The time of these steps, and of those up to `reach` places from one.
    [[nodiscard]] double ms(const std::vector<StepTime>& times, size_t reach = 0) const {
      double sum = 0;
      size_t next = 0;
      for (const size_t step : steps) {
        next = std::max(next, step - std::min(step, reach));
        for (; next <= step + reach && next < times.size(); ++next) sum += times[next].ms;
      }
      return sum;
    }
  };

  [[nodiscard]] std::vector<Launch> schedule() const {
    return executor_.schedule(entry_, [&](const Task& task) { return table_.choose(task); });
  }

  CudaExecutor& executor_;
  size_t entry_;
  TuningTable table_;
  std::map<std::string, Kind> kinds_;  // By signature.
};

}  // namespace

std::filesystem::path tune(Executor& executor, size_t entry, const Progress& progress) {
  Tuner tuner(dynamic_cast<CudaExecutor&>(executor), entry);
  tuner.heats(progress);
  tuner.finals(progress);
  return tuner.finish();
}

}  // namespace tachy::cuda
