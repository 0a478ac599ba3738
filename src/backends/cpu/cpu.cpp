#include "backends/cpu/cpu.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <fstream>
#include <string>
#include <variant>

#include "backends/cpu/memory.h"
#include "backends/cpu/steps.h"
#include "core/error.h"

namespace tachy::cpu {
namespace {

// In the order of `Step::work`.
constexpr std::array kKernelNames{"program", "matmul", "attention", "resize", "routine"};
static_assert(kKernelNames.size() == std::variant_size_v<decltype(Step::work)>);

std::string processor_name() {
  std::ifstream info("/proc/cpuinfo");
  for (std::string line; std::getline(info, line);) {
    const size_t colon = line.find(": ");
    if (line.starts_with("model name") && colon != std::string::npos) return line.substr(colon + 2);
  }
  return "CPU";  // Arm kernels give no name.
}

void execute(const Step& step, const Memory& memory) {
  std::visit([&](const auto& work) { cpu::run(work, step.length, memory); }, step.work);
}

class CpuExecutor final : public Executor {
 public:
  CpuExecutor(const Plan& plan, const Progress& progress) : plan_(plan), memory_(plan) {
    int64_t done = 0;
    for (const Step& step : plan.setup) {
      execute(step, memory_);
      progress("Preparing weights", ++done, std::ssize(plan.setup));
    }
    memory_.end_setup();
  }

  void write(int buffer, int64_t offset, std::span<const std::byte> bytes) override {
    check_range(buffer, offset, std::ssize(bytes));
    if (plan_.buffers[buffer].source) throw Error("buffer {} is a weight, which cannot be written", buffer);
    std::ranges::copy(bytes, memory_.place(buffer) + offset);
  }

  void read(int buffer, int64_t offset, std::span<std::byte> bytes) override {
    check_range(buffer, offset, std::ssize(bytes));
    std::copy_n(memory_.contents(buffer) + offset, bytes.size(), bytes.begin());
  }

  void run(size_t entry) override {
    for (const Step& step : steps(entry)) execute(step, memory_);
  }

  void run_step(size_t entry, size_t step) override { execute(steps(entry).at(step), memory_); }

  std::vector<StepTime> profile(size_t entry) override {
    std::vector<StepTime> times;
    for (const Step& step : steps(entry)) {
      const auto start = std::chrono::steady_clock::now();
      execute(step, memory_);
      const std::chrono::duration<double, std::milli> time = std::chrono::steady_clock::now() - start;
      times.push_back({kKernelNames.at(step.work.index()), time.count()});
    }
    return times;
  }

  [[nodiscard]] int64_t kernel_count(size_t entry) const override { return std::ssize(steps(entry)); }
  [[nodiscard]] Usage usage() const override { return {.device = device_}; }

 private:
  [[nodiscard]] const std::vector<Step>& steps(size_t entry) const { return plan_.entries.at(entry).steps; }

  void check_range(int index, int64_t offset, int64_t bytes) const {
    const Buffer& buffer = plan_.buffers.at(index);
    if (buffer.region == Region::setup) throw Error("buffer {} was released when the set-up ended", index);
    if (offset < 0 || bytes > buffer.bytes - offset) {
      throw Error("{} bytes at offset {} do not fit in buffer {}, which has {}", bytes, offset, index, buffer.bytes);
    }
  }

  const Plan& plan_;
  Memory memory_;
  std::string device_ = processor_name();
};

}  // namespace

std::unique_ptr<Executor> load(const Plan& plan, const Progress& progress) {
  return std::make_unique<CpuExecutor>(plan, progress);
}

void run_step(const Plan& plan, const Step& step, std::vector<std::byte*> places, std::span<const int64_t> sample) {
  execute(step, Memory(plan, std::move(places), sample));
}

}  // namespace tachy::cpu
