// Candidates are timed in place, because a kernel's time depends on its neighbours: on what they leave in L2, and on
// whether they leave it room to start early. A few layers of each stage show that as well as a whole request does.
#include "backends/cuda/tuning/tuner.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdlib>
#include <deque>
#include <numeric>
#include <random>
#include <thread>

#include "backends/cuda/compiler.h"
#include "backends/cuda/tuning/tuning_table.h"
#include "core/error.h"

namespace tachy::cuda {
namespace {

constexpr size_t kRepeats = 6;  // Of each kind of step in an excerpt.
constexpr size_t kCandidates = 28;
constexpr size_t kFinalists = 4;
constexpr double kWorthACandidate = 0.002;  // A kind of step tries one for each such share of a request's time.
constexpr double kLongMs = 0.2;             // A longer step's neighbours make no difference to it.
constexpr double kScreeningShare = 0.85;    // Of the time allowed.
constexpr double kEnoughMs = 30;            // For all runs of an excerpt, within these limits.
constexpr double kLeastRuns = 3;
constexpr double kMostRuns = 12;
constexpr size_t kNeighbours = 2;  // On each side of a short step.
constexpr int kFirstWave = 2;      // Candidates for each core, if time is limited,
constexpr int kLargestWave = 8;    // and at most.
constexpr size_t kAnnealed = 10;   // Finalists, when their combinations are searched too.
constexpr int kMoves = 500;
constexpr double kHeat = 0.1;  // Of a kind's time: the loss that a first move is expected to get away with.
constexpr std::array kStarts{Start::early, Start::early, Start::early, Start::spread, Start::spread, Start::late};

struct Trial {
  std::string name;
  double ms = std::numeric_limits<double>::infinity();
};

// The first few steps of each kind in an entry point.
struct Excerpt {
  size_t entry = 0;
  std::vector<Step> steps;
  std::vector<Candidates> offers;  // For each step its incumbent, and then its contenders.
  std::vector<std::string> signatures;
  std::map<std::string, int> counts;  // Of each kind's steps in the whole entry point.
  int runs = kLeastRuns;

  // Each step's time with that of those which it stands for.
  [[nodiscard]] std::vector<double> whole_ms(std::vector<double> times) const {
    for (size_t i = 0; i < times.size(); ++i) {
      times[i] *= static_cast<double>(counts.at(signatures[i])) / std::ranges::count(signatures, signatures[i]);
    }
    return times;
  }
};

// The steps of one signature. They are timed in the first excerpt that has them.
struct StepKind {
  Excerpt* home = nullptr;
  std::vector<size_t> steps;
  std::vector<Trial> trials;  // The incumbent's is the first.
  double share = 0;           // Of a request's time, summed over the entry points.
  bool is_long = false;
  std::string running;  // The candidate that excerpts use now.

  // The time of these steps, and of those up to `reach` places from one.
  [[nodiscard]] double ms(const std::vector<double>& times, size_t reach = 0) const {
    double sum = 0;
    size_t next = 0;
    for (const size_t step : steps) {
      next = std::max(next, step - std::min(step, reach));
      for (; next <= step + reach && next < times.size(); ++next) sum += times[next];
    }
    return sum;
  }
  void run_fastest() { running = std::ranges::min(trials, {}, &Trial::ms).name; }
};

struct Attempt {
  StepKind* kind;
  size_t trial;
};

// Later steps take addresses from what such a step writes, so no excerpt may leave it out.
bool writes_indices(const Step& step) {
  return std::ranges::any_of(writes(step), [](const View* view) { return view->dtype == DType::i32; });
}

class Tuner {
 public:
  Tuner(PlanOnGpu& on_gpu, const Tuning& tuning, const Progress& progress)
      : on_gpu_(on_gpu), tuning_(tuning), progress_(progress) {}

  // Finds what each kind of step costs with its incumbent.
  void survey(size_t entry) {
    if (spent() >= kScreeningShare) return;
    Excerpt& excerpt = excerpts_.emplace_back(excerpt_of(entry));
    if (std::ranges::all_of(excerpt.offers, [](const auto& offers) { return offers.size() == 1; })) return;
    for (size_t i = 0; i < excerpt.steps.size(); ++i) {
      StepKind& kind = kinds_.try_emplace(excerpt.signatures[i], StepKind{&excerpt}).first->second;
      if (kind.home == &excerpt) kind.steps.push_back(i);
      if (!kind.trials.empty()) continue;
      for (const Candidate& candidate : excerpt.offers[i]) kind.trials.push_back({candidate.name()});
      kind.running = kind.trials.front().name;
    }

    const std::vector<double> times = time(excerpt);
    excerpt.runs = static_cast<int>(
        std::clamp(kEnoughMs / std::max(std::reduce(times.begin(), times.end()), 1.0), kLeastRuns, kMostRuns));
    const std::vector<double> whole = excerpt.whole_ms(times);
    const double total = std::reduce(whole.begin(), whole.end(), 1e-9);
    for (size_t i = 0; i < times.size(); ++i) kinds_[excerpt.signatures[i]].share += whole[i] / total;
  }

  // In waves that keep every core compiling. A kind's nth candidate is worth 1/n of the kind's share.
  void screen() {
    std::erase_if(kinds_, [](const auto& kind) { return kind.second.trials.size() == 1; });
    std::vector<Attempt> queue;
    for (auto& [key, kind] : kinds_) {
      const auto worth =
          std::min({static_cast<size_t>(kind.share / kWorthACandidate), kCandidates, kind.trials.size()});
      for (size_t trial = 0; worth > 1 && trial < worth; ++trial) queue.push_back({&kind, trial});
    }
    std::ranges::stable_sort(queue, std::greater(), [](const Attempt& attempt) {
      return attempt.kind->share / std::max<size_t>(attempt.trial, 1);
    });

    const double cores = std::max(std::thread::hardware_concurrency(), 1U);
    double size = (tuning_.seconds ? kFirstWave : kLargestWave) * cores;
    for (size_t done = 0; done < queue.size() && size >= 1 && spent() < kScreeningShare;) {
      const std::span wave = std::span(queue).subspan(done, std::min(static_cast<size_t>(size), queue.size() - done));
      const double before = spent();
      run_wave(wave);
      done += wave.size();
      const double each = std::max((spent() - before) / wave.size(), 1e-9);
      // Half of what seems to fit, since the last wave may have found its kernels on disk.
      size = std::min({kLargestWave * cores, 2 * size, std::ceil((kScreeningShare - spent()) / each / 2)});
      report(kScreeningShare * done / queue.size());
    }
  }

  // The best few are timed again, one right after the other, since clocks drift between waves. One kind at a time tries
  // them among the others' best, and a short one is charged the time of its neighbours too.
  Rankings rank_finalists() {
    std::vector<StepKind*> order;
    for (auto& [key, kind] : kinds_) {
      std::erase_if(kind.trials, [](const Trial& trial) { return !std::isfinite(trial.ms); });
      std::ranges::stable_sort(kind.trials, {}, &Trial::ms);
      kind.trials.resize(std::min(kind.trials.size(), tuning_.anneals ? kAnnealed : kFinalists));
      kind.is_long = !kind.trials.empty() && kind.trials.front().ms > kLongMs * kind.steps.size();
      if (kind.trials.size() > 1) order.push_back(&kind);
    }
    std::ranges::stable_sort(order, std::greater(), &StepKind::share);
    for (size_t i = 0; i < order.size() && spent() < 1; ++i) {
      StepKind& kind = *order[i];
      for (Trial& trial : kind.trials) {
        kind.running = trial.name;
        trial.ms = kind.ms(time(*kind.home), kind.is_long ? 0 : kNeighbours);
      }
      std::ranges::stable_sort(kind.trials, {}, &Trial::ms);
      kind.run_fastest();
      report(std::lerp(kScreeningShare, 1.0, 1.0 * i / order.size()));
    }
    if (tuning_.anneals) anneal(order);
    report(1);
    Rankings rankings;
    for (const auto& [key, kind] : kinds_) {
      if (!kind.trials.empty()) rankings[key] = {kind.running};
      for (const Trial& trial : kind.trials) {
        if (trial.name != kind.running) rankings[key].push_back(trial.name);
      }
    }
    return rankings;
  }

 private:
  [[nodiscard]] Excerpt excerpt_of(size_t entry) const {
    Excerpt excerpt{entry};
    for (const Step& step : on_gpu_.plan().entries.at(entry).steps) {
      const Task task = on_gpu_.task(step);
      std::string key = signature(task);
      if (std::cmp_greater(++excerpt.counts[key], kRepeats) && !writes_indices(step)) continue;
      excerpt.steps.push_back(step);
      excerpt.signatures.push_back(std::move(key));
      Candidates& offers = excerpt.offers.emplace_back(1, tuning_.incumbent(task));
      const std::string incumbent = offers.front().name();
      for (const Candidate& contender : tuning_.contenders(task)) {
        if (offers.size() < kCandidates && contender.name() != incumbent) offers.push_back(contender);
      }
    }
    return excerpt;
  }

  // The step's incumbent, unless it has a contender of that name.
  static Candidate offer_named(const Excerpt& excerpt, size_t step, const std::string& name) {
    return find_named(excerpt.offers[step], name).value_or(excerpt.offers[step].front());
  }

  // Of the whole entry point.
  double ms_of(const Excerpt& excerpt) {
    const std::vector<double> whole = excerpt.whole_ms(time(excerpt));
    return std::reduce(whole.begin(), whole.end());
  }

  // Short neighbours must also fit on a multiprocessor together, so two changes may gain where each alone would lose.
  // Simulated annealing finds those. The best state that it has seen is kept, if it is still better when timed again.
  void anneal(std::vector<StepKind*> kinds) {
    std::erase_if(kinds, [](const StepKind* kind) { return kind->is_long; });
    if (kinds.empty()) return;
    const Excerpt* home = kinds.front()->home;
    std::erase_if(kinds, [home](const StepKind* kind) { return kind->home != home; });
    std::vector<double> shares;
    std::ranges::transform(kinds, std::back_inserter(shares), &StepKind::share);
    std::discrete_distribution<size_t> any_kind(shares.begin(), shares.end());
    std::mt19937 random(1);
    struct State {
      double ms;
      std::vector<std::string> names;
    };
    const auto measure = [&] {
      State state{ms_of(*home)};
      std::ranges::transform(kinds, std::back_inserter(state.names), &StepKind::running);
      return state;
    };
    const auto restore = [&](const State& state) {
      for (size_t i = 0; i < kinds.size(); ++i) kinds[i]->running = state.names[i];
    };

    const State first = measure();
    State current = first;
    State best = first;
    for (int move = 0; move < kMoves && spent() < 1; ++move) {
      StepKind& kind = *kinds[any_kind(random)];
      Candidate candidate =
          offer_named(*kind.home, kind.steps.front(), kind.trials[random() % kind.trials.size()].name);
      candidate.start = kStarts.at(random() % kStarts.size());
      kind.running = candidate.name();
      const State next = measure();
      const double heat = kHeat * kind.share * first.ms * (1 - 1.0 * move / kMoves);
      if (next.ms < current.ms + heat * std::exponential_distribution()(random)) current = next;
      if (current.ms < best.ms) best = current;
      restore(current);
    }
    restore(best);
    if (measure().ms > first.ms) restore(first);
  }

  // Each step's mean, without the slowest third. Before Hopper a timer ticks every microsecond, which a median keeps.
  std::vector<double> time(const Excerpt& excerpt) {
    if (std::exchange(prepared_, &excerpt) != &excerpt) tuning_.prepare(excerpt.entry);
    const std::vector<Launch> launches = on_gpu_.schedule(excerpt.steps, [&](const Task& task) {
      const size_t step = &task.step - excerpt.steps.data();
      const auto kind = kinds_.find(excerpt.signatures[step]);
      const bool is_home = kind != kinds_.end() && kind->second.home == &excerpt;
      return offer_named(excerpt, step, is_home ? kind->second.running : "");
    });
    on_gpu_.launcher().load({launches}, no_progress);
    const int kept = excerpt.runs - excerpt.runs / 3;
    std::vector<double> means;
    for (const std::vector<double>& samples : on_gpu_.time_ms(launches, excerpt.runs)) {
      means.push_back(std::reduce(samples.begin(), samples.begin() + kept) / kept);
    }
    return means;
  }

  // Capturing runs nothing, but the driver or the library refuses what it could not run.
  bool can_win(const std::vector<Launch>& launches) {
    try {
      on_gpu_.launcher().load({launches}, no_progress);
      on_gpu_.capture(launches);
    } catch (const Error&) {
      if (on_gpu_.is_lost()) throw;
      return false;
    }
    return tuning_.may_spill ||
           std::ranges::all_of(launches, [&](const Launch& launch) { return on_gpu_.launcher().is_clean(launch); });
  }

  void run_wave(std::span<const Attempt> wave) {
    std::vector<std::vector<Launch>> lists;
    for (const auto [kind, trial] : wave) {
      std::vector<Launch>& launches = lists.emplace_back();
      for (const size_t step : kind->steps) {
        const Candidate candidate = offer_named(*kind->home, step, kind->trials[trial].name);
        launches.push_back(candidate.write(on_gpu_.task(kind->home->steps[step])));
      }
    }
    try_compile(distinct_kernels(lists), gpu().capability, no_progress);
    for (const Excerpt& excerpt : excerpts_) {
      std::map<StepKind*, std::deque<size_t>> waiting;
      for (size_t i = 0; i < wave.size() && spent() < 1; ++i) {
        if (wave[i].kind->home == &excerpt && can_win(lists[i])) waiting[wave[i].kind].push_back(wave[i].trial);
      }
      if (!waiting.empty()) time(excerpt);  // The GPU has slowed down while the host compiled.
      // In a round every kind tries its next candidate, and is charged its own time.
      while (!waiting.empty() && spent() < 1) {
        for (auto& [kind, trials] : waiting) kind->running = kind->trials[trials.front()].name;
        const std::vector<double> times = time(excerpt);
        for (auto& [kind, trials] : waiting) {
          kind->trials[trials.front()].ms = kind->ms(times);
          kind->run_fastest();
          trials.pop_front();
        }
        std::erase_if(waiting, [](const auto& each) { return each.second.empty(); });
      }
    }
  }

  // Of the time allowed.
  [[nodiscard]] double spent() const {
    if (!tuning_.seconds) return 0;
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start_;
    return *tuning_.seconds > 0 ? elapsed.count() / *tuning_.seconds : 1;
  }

  void report(double done) const {
    progress_("Timing kernels", done < 1 ? std::min<int64_t>(std::lround(100 * std::max(done, spent())), 99) : 100,
              100);
  }

  PlanOnGpu& on_gpu_;
  const Tuning& tuning_;
  const Progress& progress_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  std::deque<Excerpt> excerpts_;
  const Excerpt* prepared_ = nullptr;
  std::map<std::string, StepKind> kinds_;  // By signature.
};

}  // namespace

Rankings rank_candidates(PlanOnGpu& on_gpu, const std::vector<size_t>& entries, const Tuning& tuning,
                         const Progress& progress) {
  progress("Timing kernels", 0, 100);
  Tuner tuner(on_gpu, tuning, progress);
  for (const size_t entry : entries) tuner.survey(entry);
  tuner.screen();
  return tuner.rank_finalists();
}

std::optional<double> tuning_seconds() {
  const char* text = std::getenv("TACHY_TUNING_S");
  if (!text || *text == '\0') return std::nullopt;
  char* end = nullptr;
  const double seconds = std::strtod(text, &end);
  if (*end != '\0' || !std::isfinite(seconds) || seconds < 0) {
    throw Error("TACHY_TUNING_S is '{:.40}'; expected a number of seconds, 0 or more", text);
  }
  return seconds;
}

}  // namespace tachy::cuda
