#include "backends/cuda/tuning/first_load.h"

#include <fmt/core.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <deque>
#include <numeric>
#include <set>
#include <unordered_map>

#include "backends/cuda/cache.h"
#include "backends/cuda/compiler.h"
#include "backends/cuda/parallel.h"
#include "backends/cuda/tuning/kernel_check.h"
#include "backends/executor.h"
#include "plan/cost.h"

namespace tachy::cuda {
namespace {

// Timing stops so long after the start, which leaves the rest of two minutes for checking the winners and for loading.
constexpr double kUsualSeconds = 80;
// A family whose kernels have failed so often for a step is given up there.
constexpr int kChances = 3;

std::atomic<bool> checks_are_allowed = true;

// Candidates whose names start with this are checked in a faulty form. That can only make a load reject more.
std::string planted_fault() { return variable("TACHY_PLANT_FAULT"); }

void tell(const std::string& text) { std::fputs(fmt::format("tachy: {}\n", text).c_str(), stderr); }
void warn(const std::string& text) { tell("warning: " + text); }

void report_faults(const CheckRecord& record) {
  constexpr int kShown = 3;
  int count = 0;
  for (const auto& [key, fault] : record.faults) {
    if (!fault.empty() && ++count <= kShown) warn("a kernel fails its check on this GPU, and is not used: " + fault);
  }
  if (count > kShown) warn(fmt::format("so do {} more, which `tachy doctor` lists", count - kShown));
}

// All that decides what a launch computes, but for its addresses.
std::string describe_launch(const Launch& launch) {
  std::string text = fmt::format("{}{} {} {} {} {}", launch.source, launch.grid[0], launch.grid[1], launch.cluster,
                                 launch.persistent, launch.vendor.index());
  for (const Launch::Rows& rows : launch.rows)
    text += fmt::format(" {}:{}", rows.bound, rows.length ? rows.length->base : -1);
  for (const Launch& earlier : launch.before) text += describe_launch(earlier);
  return text;
}

// cuBLASLt's and cuDNN's ways to run the step, where they are installed.
Candidates vendor_candidates(const Task& task) {
  static const bool has_cublaslt = CublasLt::version() > 0;
  static const bool has_cudnn = Cudnn::version() > 0;
  Candidates found;
  for (const auto& [family, is_installed] : {std::pair{&kMatmulVendor, has_cublaslt}, {&kAttentionVendor, has_cudnn}}) {
    if (!is_installed || task.kernels != Kernels::best) continue;
    for (const Offer& offer : family->offer({task.plan, task.step, task.gpu, Kernels::vendor})) {
      found.push_back({family, offer});
    }
  }
  return found;
}

// The kernel that a step would use, as far as the record knows.
struct Pick {
  const Step* step = nullptr;
  std::string signature;
  std::optional<Candidate> candidate;  // None if all have failed.
  std::string key;                     // Of its launch, in the record.
  std::vector<std::string> faults;     // Of the candidates before it.
  std::set<const Family*> suspects;    // Their families.
};

class FirstLoad {
 public:
  FirstLoad(const Plan& plan, const Options& options, const TuningTable& table, const Progress& progress)
      : plan_(plan), options_(options), table_(table), progress_(progress) {
    for (const EntryPoint& entry : plan.entries) {
      for (const Step& step : entry.steps) picks_.push_back({&step});
    }
    timed_steps_ = picks_.size();
    for (const Step& step : plan.setup) picks_.push_back({&step});
    for (Pick& each : picks_) {
      each.signature = signature(task(each));
      by_step_[each.step] = &each;
    }
  }

  Chooser run() && {
    pick_all();
    if (!unchecked().empty() || !untimed().empty()) check_and_time();
    std::unordered_map<const Step*, Candidate> chosen;
    for (const Pick& each : picks_) chosen[each.step] = each.candidate.value();
    report_faults(record_);
    return [chosen = std::move(chosen)](const Task& task) { return chosen.at(&task.step); };
  }

 private:
  [[nodiscard]] Task task(const Pick& pick) const { return {plan_, *pick.step, gpu_, options_.kernels}; }

  // The user's choice, then the fastest that were timed, then the rest by their estimates.
  [[nodiscard]] Candidates in_order(const Pick& pick) const {
    Candidates all = candidates_and_fallbacks(task(pick));
    std::ranges::copy(vendor_candidates(task(pick)), std::back_inserter(all));
    std::vector<std::string> names;
    // The set-up is never timed, and must not change when another plan times a step like one of its own.
    const auto ranking = record_.rankings.find(pick.signature);
    if (ranking != record_.rankings.end() && &pick < picks_.data() + timed_steps_) names = ranking->second;
    if (const std::optional<std::string> name = table_.users_choice(pick.signature)) names.insert(names.begin(), *name);
    auto rest = all.begin();
    for (const std::string& name : names) {
      const std::optional<Candidate> named = find_named(all, name);
      const auto found = std::find_if(rest, all.end(), [&](const Candidate& each) {
        return named && each.family == named->family && each.offer.tiling == named->offer.tiling;
      });
      if (found == all.end()) continue;
      *found = *named;
      std::rotate(rest++, found, found + 1);
    }
    return all;
  }

  void pick(Pick& pick) const {
    pick = {pick.step, pick.signature};
    std::map<const Family*, int> failures;
    for (const Candidate& candidate : in_order(pick)) {
      if (failures[candidate.family] == kChances) continue;
      pick.key = digest(pick.signature + describe_launch(candidate.write(task(pick))));
      const auto verdict = record_.faults.find(pick.key);
      if (verdict == record_.faults.end() || verdict->second.empty()) {
        pick.candidate = candidate;
        return;
      }
      ++failures[candidate.family];
      pick.faults.push_back(verdict->second);
      pick.suspects.insert(candidate.family);
    }
  }

  void pick_all() {
    parallel_for(std::ssize(picks_), [&](int64_t i) { pick(picks_[i]); });
    const auto lost = std::ranges::find_if(picks_, [](const Pick& each) { return !each.candidate; });
    if (lost == picks_.end()) return;
    if (lost->faults.empty()) candidates(task(*lost));  // Says why there is none.
    throw NoRightKernel(
        "no kernel for {} passes its check on {}; the first is {}. Use --device cpu, or delete {} to check again. "
        "TACHY_CHECK_KERNELS=never would run it all the same",
        lost->step->name, gpu_.name, lost->faults.front(), record_.path().string());
  }

  // One step for each kernel that has no verdict.
  [[nodiscard]] std::vector<const Pick*> unchecked() const {
    std::set<std::string_view> seen;
    std::vector<const Pick*> found;
    for (const Pick& each : picks_) {
      if (!record_.faults.contains(each.key) && seen.insert(each.key).second) found.push_back(&each);
    }
    return found;
  }

  [[nodiscard]] std::set<std::string> untimed() const {
    std::set<std::string> found;
    for (const Pick& each : std::span(picks_).first(timed_steps_)) {
      if (!record_.rankings.contains(each.signature) && !table_.users_choice(each.signature))
        found.insert(each.signature);
    }
    return found;
  }

  void check_and_time() {
    if (!checks_are_allowed) {
      throw Error(
          "this model's kernels have not been checked and timed on {}, which is not safe beside a model that is "
          "serving. Restart the server with this model, and with a TACHY_CACHE that can be written",
          gpu_.name);
    }
    const double allowed = tuning_seconds().value_or(kUsualSeconds);
    const bool can_save = record_.lock(progress_);
    const auto start = std::chrono::steady_clock::now();
    pick_all();
    if (unchecked().empty() && untimed().empty()) return;
    PlanOnGpu on_gpu(plan_, options_);
    // A library's caller shows no progress, and would seem to hang.
    tell(fmt::format("checking and timing this model's kernels on {}, once; it takes up to two minutes", gpu_.name));
    check_all(on_gpu);
    // Timing again at every load could choose other kernels, and so give other bits.
    if (!can_save) return warn_of_cache();
    // A slow host may have spent it all on checking, and would then stay untuned for good.
    const double spent = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    time_all(on_gpu, std::max(allowed - spent, allowed / 3));
    std::ignore = on_gpu.recover();  // From whatever an unchecked candidate has left in the mailbox.
    pick_all();
    check_all(on_gpu);
  }

  void warn_of_cache() const {
    warn(
        fmt::format("{} cannot be written or stays locked, so kernels are checked at every load and run untuned. Set "
                    "TACHY_CACHE to a folder that can be written",
                    record_.path().parent_path().string()));
  }

  // Until every step's kernel has passed.
  void check_all(PlanOnGpu& on_gpu) {
    const std::string planted = planted_fault();
    for (std::vector<const Pick*> open = unchecked(); !open.empty(); open = unchecked()) {
      std::deque<Step> faulty;  // Launches point into their steps.
      std::vector<std::vector<Launch>> lists(1);
      for (const Pick* each : open) {
        const Candidate& candidate = each->candidate.value();
        const bool is_planted = !planted.empty() && candidate.name().starts_with(planted);
        lists[0].push_back(
            candidate.write(on_gpu.task(is_planted ? faulty.emplace_back(with_fault(*each->step)) : *each->step)));
      }
      try_compile(distinct_kernels(lists), gpu_.capability, progress_);
      // A library that was asked for and is missing is no kernel's fault.
      if (options_.kernels == Kernels::vendor) on_gpu.launcher().load(lists, no_progress);
      for (size_t i = 0; i < open.size(); ++i) {
        check(on_gpu, *open[i], lists[0][i]);
        progress_("Checking kernels on a new GPU", i + 1, std::ssize(open));
      }
      std::ignore = record_.save();
      pick_all();
    }
  }

  // An error may be a passing one, such as a wait that ran out on a busy GPU, so it takes two to blame the kernel.
  void check(PlanOnGpu& on_gpu, const Pick& pick, const Launch& launch, bool is_retry = false) {
    const auto blame = [&](std::string_view what) {
      return record_.faults[pick.key] =
                 fmt::format("{} for {} ({}): {}", launch.name, pick.step->name, describe(*pick.step), what);
    };
    try {
      const std::optional<std::string> difference = check_kernel(on_gpu, *pick.step, launch, patterns_);
      record_.faults[pick.key] = difference ? blame(*difference) : "";
      if (difference) std::ignore = on_gpu.recover();
    } catch (const OutOfMemory&) {
      throw;
    } catch (const Error& error) {
      const std::string fault = blame(error.what());
      if (on_gpu.recover()) return is_retry ? void() : check(on_gpu, pick, launch, true);
      std::ignore = record_.save();
      throw DeviceError("a kernel has stopped the GPU for this process: {}. Start again, and it is passed over", fault);
    }
  }

  void time_all(PlanOnGpu& on_gpu, double seconds) {
    const std::set<std::string> open = untimed();
    const auto incumbent = [&](const Task& task) { return by_step_.at(&task.step)->candidate.value(); };
    const auto contenders = [&](const Task& task) {
      const Pick& own = *by_step_.at(&task.step);
      if (!open.contains(own.signature)) return Candidates{};
      Candidates all = vendor_candidates(task);
      std::ranges::copy(candidates(task), std::back_inserter(all));
      std::erase_if(all, [&](const Candidate& candidate) { return own.suspects.contains(candidate.family); });
      return all;
    };
    std::set<int> uploaded;
    const auto prepare = [&](size_t entry) {
      const SyntheticData data(plan_, plan_.entries[entry].steps, 0, patterns_);
      const std::vector<std::byte*> places = data.places();
      for (int buffer = 0; buffer < std::ssize(places); ++buffer) {
        const Region region = plan_.buffers[buffer].region;
        if (!places[buffer] || region == Region::scratch || region == Region::output) continue;
        // Entry points overlay each other's inputs.
        if (region == Region::input || uploaded.insert(buffer).second) data.upload(buffer, on_gpu);
      }
    };
    std::vector<size_t> entries(plan_.entries.size());
    std::iota(entries.begin(), entries.end(), 0);
    const auto settle = [&] {
      for (const std::string& key : open) record_.rankings.try_emplace(key);
      if (record_.save()) return;
      for (const std::string& key : open) record_.rankings.erase(key);  // The disk has filled up.
      warn_of_cache();
    };
    try {
      record_.rankings.merge(
          rank_candidates(on_gpu, entries, {incumbent, contenders, prepare, seconds, true}, progress_));
    } catch (const DeviceError& error) {
      // One of several candidates is at fault, so the steps keep the kernels that have passed.
      warn(fmt::format("a candidate failed while it was timed, so kernels stay untuned until you run `tachy tune`: {}",
                       error.what()));
      if (!on_gpu.recover()) {
        settle();
        throw DeviceError("a kernel has stopped the GPU for this process. Start again, and it is passed over");
      }
    }
    settle();
  }

  const Plan& plan_;
  const Options& options_;
  const TuningTable& table_;
  const Progress& progress_;
  Gpu gpu_ = gpu();
  CheckRecord record_ = record_for(gpu_);
  Patterns patterns_;
  std::vector<Pick> picks_;  // The entry points' steps, and then the set-up's.
  size_t timed_steps_ = 0;   // How many the former are.
  std::unordered_map<const Step*, const Pick*> by_step_;
};

}  // namespace

bool must_check_kernels(const TuningTable& table) {
  const std::string when = variable("TACHY_CHECK_KERNELS");
  if (when.empty() || when == "auto") return !table.is_shipped();
  if (when == "always" || when == "never") return when == "always";
  throw Error("TACHY_CHECK_KERNELS is '{:.40}'; expected auto, always or never", when);
}

Chooser checked_kernels(const Plan& plan, const Options& options, const TuningTable& table, const Progress& progress) {
  check_formats(plan, gpu());
  return FirstLoad(plan, options, table, progress).run();
}

bool has_block_arithmetic(const Options& options) {
  constexpr size_t kFirstWithBlockScales = 120'800;
  return gpu().architecture().block_scaled && options.kernels != Kernels::portable &&
         CublasLt::version() >= kFirstWithBlockScales && must_check_kernels(TuningTable(gpu()));
}

void allow_kernel_checks(bool allowed) { checks_are_allowed = allowed; }

CheckRecord record_for(const Gpu& gpu) { return {gpu, planted_fault()}; }

}  // namespace tachy::cuda
