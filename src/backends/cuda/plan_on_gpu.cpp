#include "backends/cuda/plan_on_gpu.h"

#include <algorithm>
#include <mutex>

namespace tachy::cuda {
namespace {

constexpr unsigned kNonBlocking = 1;

// The plans of one process take turns. Some kernels' blocks wait for each other, so two such kernels that shared the
// multiprocessors could both be left waiting for blocks that have no room.
[[nodiscard]] std::scoped_lock<std::mutex> take_turn() {
  static std::mutex mutex;
  return std::scoped_lock(mutex);
}

}  // namespace

PlanOnGpu::PlanOnGpu(const Plan& plan, const Options& options)
    : plan_(plan),
      options_(options),
      gpu_(gpu()),
      stream_(make(driver().create_stream, driver().destroy_stream, kNonBlocking)),
      memory_(plan, stream_.get(), allocator_),
      launcher_(std::make_unique<Launcher>(gpu_, memory_, stream_.get(), allocator_)) {}

bool PlanOnGpu::recover() {
  if (is_lost()) return false;
  launcher_ = std::make_unique<Launcher>(gpu_, memory_, stream_.get(), allocator_);
  return true;
}

PlanOnGpu::Captured PlanOnGpu::capture(const std::function<void()>& queue) {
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
  Captured captured{make(driver().instantiate, driver().destroy_instance, graph, 0), static_cast<int64_t>(nodes)};
  driver().upload_instance(captured.instance.get(), stream_.get());
  launcher_->finish();
  ++captures_;
  return captured;
}

PlanOnGpu::Captured PlanOnGpu::capture(const std::vector<Launch>& launches) {
  return capture([&] {
    for (const Launch& launch : launches) launcher_->queue(launch);
  });
}

void PlanOnGpu::run(const Captured& graph) {
  const auto turn = take_turn();
  memory_.send_inputs();
  driver().launch_instance(graph.instance.get(), stream_.get());
  launcher_->finish();
}

void PlanOnGpu::run_alone(Launch launch) {
  launch.overlaps = false;
  memory_.send_inputs();
  run_without_inputs(launch);
}

void PlanOnGpu::run_without_inputs(const Launch& launch) {
  const auto turn = take_turn();
  launcher_->queue(launch);
  launcher_->finish();
}

// Events between kernels would stop them overlapping. Instead each kernel notes when the one before it has ended.
std::vector<std::vector<double>> PlanOnGpu::time_ms(const std::vector<Launch>& launches, int runs) {
  const Launch stamper = stamp_launch(plan_);
  launcher_->load({{stamper}}, no_progress);
  std::vector<uint64_t> stamps(launches.size() + 1);
  const int64_t bytes = std::ssize(stamps) * int64_t{sizeof(uint64_t)};
  const Owned memory = allocator_.on_gpu(bytes);

  auto* slots = static_cast<uint64_t*>(memory.get());
  const Captured graph = capture([&] {
    for (size_t i = 0; i < launches.size(); ++i) {
      if (launches[i].calls_vendor()) launcher_->queue(stamper, slots + i);
      launcher_->queue(launches[i], launches[i].calls_vendor() ? nullptr : slots + i);
    }
    launcher_->queue(stamper, slots + launches.size());
  });

  std::vector<std::vector<double>> samples(launches.size());
  memory_.send_inputs();
  for (int run = 0; run < runs; ++run) {
    const auto turn = take_turn();
    driver().launch_instance(graph.instance.get(), stream_.get());
    driver().copy(stamps.data(), slots, bytes, stream_.get());
    launcher_->finish();
    for (size_t i = 0; i < samples.size(); ++i) {
      samples[i].push_back(static_cast<int64_t>(stamps[i + 1] - stamps[i]) / 1e6);
    }
  }
  for (std::vector<double>& times : samples) std::ranges::sort(times);
  return samples;
}

Usage PlanOnGpu::usage() const {
  const auto [free, total] = memory_info();
  return {gpu_.name, total - free, launcher_->compilations(), captures_, allocator_.count()};
}

}  // namespace tachy::cuda
