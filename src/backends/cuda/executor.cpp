#include "backends/cuda/executor.h"

#include "backends/cuda/compiler.h"
#include "backends/cuda/tuning/first_load.h"
#include "backends/cuda/tuning/tuner.h"
#include "backends/cuda/tuning/tuning_table.h"

namespace tachy::cuda {
namespace {

// The entry points' launches, then the set-up's.
std::vector<std::vector<Launch>> schedule_all(const Plan& plan, const Gpu& gpu, const Options& options,
                                              const Chooser& choose) {
  std::vector<std::vector<Launch>> lists;
  lists.reserve(plan.entries.size() + 1);
  for (const EntryPoint& entry : plan.entries) lists.push_back(schedule(plan, entry.steps, gpu, options, choose));
  lists.push_back(schedule(plan, plan.setup, gpu, options, choose));
  return lists;
}

Chooser by_table(TuningTable table) {
  return [table = std::move(table)](const Task& task) { return table.choose(task); };
}

}  // namespace

CudaExecutor::CudaExecutor(const Plan& plan, const Options& options, Chooser choose, const Progress& progress)
    : on_gpu_(plan, options), choose_(std::move(choose)), entries_(plan.entries.size()) {
  std::vector<std::vector<Launch>> lists = schedule_all(plan, gpu(), options, choose_);
  on_gpu_.launcher().load(lists, progress);
  set_up(lists.back(), progress);
  for (size_t entry = 0; entry < entries_.size(); ++entry) {
    replace(entry, std::move(lists[entry]));
    progress("Capturing graphs", entry + 1, std::ssize(entries_));
  }
}

void CudaExecutor::set_up(const std::vector<Launch>& launches, const Progress& progress) {
  const Plan& plan = on_gpu_.plan();
  std::vector<bool> uploaded(plan.buffers.size());
  const auto upload = [&](int buffer) {
    if (plan.buffers[buffer].source && !uploaded[buffer]) on_gpu_.memory().upload(buffer);
    uploaded[buffer] = true;
  };
  for (size_t i = 0; i < launches.size(); ++i) {
    for (const View* view : reads(plan.setup[i])) upload(view->buffer);
    on_gpu_.run_without_inputs(launches[i]);
    progress("Preparing weights", i + 1, std::ssize(launches));
  }
  for (int buffer = 0; buffer < std::ssize(plan.buffers); ++buffer) {
    if (plan.buffers[buffer].region == Region::constant) upload(buffer);
  }
  on_gpu_.launcher().finish();
  on_gpu_.memory().end_setup();
}

void CudaExecutor::replace(size_t entry, std::vector<Launch> launches) {
  PlanOnGpu::Captured graph = on_gpu_.capture(launches);
  entries_.at(entry) = {std::move(launches), std::move(graph)};
}

std::vector<StepTime> CudaExecutor::profile(size_t entry) {
  constexpr int kRuns = 15;
  const std::vector<Launch>& launches = entries_.at(entry).launches;
  const std::vector<std::vector<double>> samples = on_gpu_.time_ms(launches, kRuns);
  std::vector<StepTime> medians;
  medians.reserve(launches.size());
  for (size_t i = 0; i < launches.size(); ++i) medians.push_back({launches[i].name, samples[i][kRuns / 2]});
  return medians;
}

std::filesystem::path CudaExecutor::tune(size_t entry, const Progress& progress) {
  const auto choose = [&](const Task& task) {
    const auto tuned = tuned_.find(signature(task));
    if (tuned == tuned_.end()) return choose_(task);
    const std::optional<Candidate> named = find_named(candidates(task), tuned->second);
    return named ? *named : choose_(task);
  };
  const auto contenders = [&](const Task& task) {
    return tuned_.contains(signature(task)) ? Candidates{} : candidates(task);
  };
  const Tuning tuning{.incumbent = choose, .contenders = contenders, .seconds = tuning_seconds(), .anneals = true};
  TuningTable table(gpu());
  for (const auto& [key, ranking] : rank_candidates(on_gpu_, {entry}, tuning, progress)) {
    tuned_[key] = ranking.front();
    table.set(key, ranking.front());
  }
  std::vector<Launch> launches = on_gpu_.schedule(on_gpu_.plan().entries.at(entry).steps, choose);
  on_gpu_.launcher().load({launches}, progress);
  replace(entry, std::move(launches));
  return table.save();
}

std::unique_ptr<Executor> load(const Plan& plan, const Options& options, const Progress& progress) {
  TuningTable table(gpu());
  Chooser choose =
      must_check_kernels(table) ? checked_kernels(plan, options, table, progress) : by_table(std::move(table));
  return std::make_unique<CudaExecutor>(plan, options, std::move(choose), progress);
}

std::filesystem::path tune(Executor& executor, size_t entry, const Progress& progress) {
  return dynamic_cast<CudaExecutor&>(executor).tune(entry, progress);
}

std::vector<std::string> precompile(const Plan& plan, const Gpu& gpu, const Options& options,
                                    const Progress& progress) {
  const std::vector<std::vector<Launch>> lists = schedule_all(plan, gpu, options, by_table(TuningTable(gpu)));
  const std::vector<const Launch*> kernels = distinct_kernels(lists);
  const std::vector<Binary> binaries = compile_kernels(kernels, gpu.capability, progress);
  std::vector<std::string> warnings;
  for (size_t i = 0; i < kernels.size(); ++i) {
    if (!binaries[i].warnings.empty()) warnings.push_back(kernels[i]->name + ": " + binaries[i].warnings);
  }
  return warnings;
}

}  // namespace tachy::cuda
