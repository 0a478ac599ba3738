#include "backends/cuda/executor.h"

#include <algorithm>

#include "backends/cuda/compiler.h"
#include "backends/cuda/tuning_table.h"

namespace tachy::cuda {
namespace {

Owned create_stream() {
  constexpr unsigned kNonBlocking = 1;
  Handle stream = nullptr;
  driver().create_stream(&stream, kNonBlocking);
  return own(stream, driver().destroy_stream);
}

// The entry points' launches, then the set-up's.
std::vector<std::vector<Launch>> schedule_all(const Plan& plan, const Card& card, const Options& options,
                                              const Chooser& choose) {
  std::vector<std::vector<Launch>> lists;
  lists.reserve(plan.entries.size() + 1);
  for (const EntryPoint& entry : plan.entries) lists.push_back(schedule(plan, entry.steps, card, options, choose));
  lists.push_back(schedule(plan, plan.setup, card, options, choose));
  return lists;
}

Chooser by_table(const Card& card) {
  return [table = TuningTable(card)](const Task& task) { return table.choose(task); };
}

}  // namespace

CudaExecutor::CudaExecutor(const Plan& plan, const Options& options, const Chooser& choose, const Progress& progress)
    : plan_(plan),
      options_(options),
      card_(card()),
      stream_(create_stream()),
      memory_(plan, stream_.get(), allocator_),
      launcher_(card_, memory_, stream_.get(), allocator_),
      entries_(plan.entries.size()) {
  std::vector<std::vector<Launch>> lists = schedule_all(plan, card_, options, choose);
  launcher_.load(lists, progress);
  set_up(lists.back(), progress);
  for (size_t entry = 0; entry < entries_.size(); ++entry) {
    replace(entry, std::move(lists[entry]));
    progress("Capturing graphs", static_cast<int64_t>(entry) + 1, std::ssize(entries_));
  }
}

void CudaExecutor::set_up(const std::vector<Launch>& launches, const Progress& progress) {
  std::vector<bool> uploaded(plan_.buffers.size());
  const auto upload = [&](int buffer) {
    if (plan_.buffers[buffer].source && !uploaded[buffer]) memory_.upload(buffer);
    uploaded[buffer] = true;
  };
  for (size_t i = 0; i < launches.size(); ++i) {
    for (const View* view : reads(plan_.setup[i])) upload(view->buffer);
    launcher_.queue(launches[i]);
    progress("Preparing weights", static_cast<int64_t>(i) + 1, std::ssize(launches));
  }
  for (int buffer = 0; buffer < std::ssize(plan_.buffers); ++buffer) {
    if (plan_.buffers[buffer].region == Region::constant) upload(buffer);
  }
  launcher_.finish();
  memory_.end_setup();
}

CudaExecutor::Captured CudaExecutor::capture(const std::function<void()>& queue) {
  constexpr int kThisThreadOnly = 1;
  Handle graph = nullptr;
  driver().begin_capture(stream_.get(), kThisThreadOnly);
  try {
    queue();
  } catch (...) {
    if (driver().end_capture.attempt(stream_.get(), &graph) == 0) driver().destroy_graph.attempt(graph);
    throw;
  }
  driver().end_capture(stream_.get(), &graph);
  const Owned owned = own(graph, driver().destroy_graph);
  size_t nodes = 0;
  driver().graph_nodes(graph, nullptr, &nodes);
  Handle instance = nullptr;
  driver().instantiate(&instance, graph, 0);
  Captured captured{own(instance, driver().destroy_instance), static_cast<int64_t>(nodes)};
  driver().upload_instance(instance, stream_.get());
  launcher_.finish();
  ++captures_;
  return captured;
}

void CudaExecutor::replace(size_t entry, std::vector<Launch> launches) {
  Captured graph = capture([&] {
    for (const Launch& launch : launches) launcher_.queue(launch);
  });
  entries_.at(entry) = {std::move(launches), std::move(graph)};
}

void CudaExecutor::run(size_t entry) {
  memory_.send_inputs();
  driver().launch_instance(entries_.at(entry).graph.instance.get(), stream_.get());
  launcher_.finish();
}

void CudaExecutor::run_step(size_t entry, size_t step) {
  Launch alone = entries_.at(entry).launches.at(step);
  alone.overlaps = false;
  memory_.send_inputs();
  launcher_.queue(alone);
  launcher_.finish();
}

// Events between kernels would stop them overlapping. Instead each kernel notes when the one before it has ended.
std::vector<StepTime> CudaExecutor::profile(const std::vector<Launch>& launches, int runs) {
  const Launch stamper = stamp_launch(plan_);
  launcher_.load({{stamper}}, no_progress);
  std::vector<uint64_t> stamps(launches.size() + 1);
  const int64_t bytes = std::ssize(stamps) * int64_t{sizeof(uint64_t)};
  const Owned memory = allocator_.on_card(bytes);

  auto* on_card = static_cast<uint64_t*>(memory.get());
  const Captured graph = capture([&] {
    for (size_t i = 0; i < launches.size(); ++i) {
      if (launches[i].calls_vendor()) launcher_.queue(stamper, on_card + i);
      launcher_.queue(launches[i], launches[i].calls_vendor() ? nullptr : on_card + i);
    }
    launcher_.queue(stamper, on_card + launches.size());
  });

  std::vector<std::vector<int64_t>> samples(launches.size());
  memory_.send_inputs();
  for (int run = 0; run < runs; ++run) {
    driver().launch_instance(graph.instance.get(), stream_.get());
    driver().copy(stamps.data(), on_card, bytes, stream_.get());
    launcher_.finish();
    for (size_t i = 0; i < samples.size(); ++i) samples[i].push_back(static_cast<int64_t>(stamps[i + 1] - stamps[i]));
  }
  std::vector<StepTime> times;
  for (size_t i = 0; i < samples.size(); ++i) {
    std::ranges::sort(samples[i]);
    times.push_back({launches[i].name, static_cast<double>(samples[i][runs / 2]) / 1e6});
  }
  return times;
}

Usage CudaExecutor::usage() const {
  size_t free = 0;
  size_t total = 0;
  driver().memory_info(&free, &total);
  return {card_.name, static_cast<int64_t>(total - free), launcher_.compilations(), captures_, allocator_.count()};
}

std::vector<Launch> CudaExecutor::schedule(size_t entry, const Chooser& choose) const {
  return cuda::schedule(plan_, plan_.entries.at(entry).steps, card_, options_, choose);
}

std::unique_ptr<Executor> load(const Plan& plan, const Options& options, const Progress& progress) {
  return std::make_unique<CudaExecutor>(plan, options, by_table(card()), progress);
}

std::vector<std::string> precompile(const Plan& plan, const Card& card, const Options& options,
                                    const Progress& progress) {
  const std::vector<std::vector<Launch>> lists = schedule_all(plan, card, options, by_table(card));
  const std::vector<const Launch*> kernels = distinct_kernels(lists);
  const std::vector<Binary> binaries = compile_kernels(kernels, card.capability, progress);
  std::vector<std::string> warnings;
  for (size_t i = 0; i < kernels.size(); ++i) {
    if (!binaries[i].warnings.empty()) warnings.push_back(kernels[i]->name + ": " + binaries[i].warnings);
  }
  return warnings;
}

}  // namespace tachy::cuda
