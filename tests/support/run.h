// Runs a graph on any back end.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "backends/executor.h"
#include "core/progress.h"
#include "plan/compile.h"
#include "support/tensors.h"

namespace tachy::test {

// As `cpu::load`.
using Loader = std::function<std::unique_ptr<Executor>(const Plan&, const Progress&)>;

// The graph must outlive it.
class Runner {
 public:
  Runner(const Graph& graph, const Loader& load, const PlanOptions& options = {})
      : graph_(graph), plan_(compile(graph, options)), executor_(load(plan_, no_progress)) {}

  [[nodiscard]] const Plan& plan() const { return plan_; }
  [[nodiscard]] Executor& executor() const { return *executor_; }

  // Also fills scratch memory and outputs with NaN, so that a read of what no step wrote shows.
  void write(const Inputs& inputs, size_t entry = 0) const {
    for (int index = 0; index < std::ssize(plan_.buffers); ++index) {
      const Buffer& buffer = plan_.buffers[index];
      if (buffer.region != Region::scratch && buffer.region != Region::output) continue;
      executor_->write(index, 0, std::vector(buffer.bytes, std::byte{0xFF}));
    }
    for (const auto& [name, view] : plan_.entries.at(entry).inputs) {
      const HostTensor& input = inputs.at(name);
      executor_->write(view.buffer, 0, input.as<std::byte>());
    }
  }

  // With zeros in the padding rows.
  Outputs run(const Inputs& inputs, size_t entry = 0) const {
    write(inputs, entry);
    executor_->run(entry);
    Outputs outputs;
    for (const auto& [name, view] : plan_.entries[entry].outputs) {
      std::vector<std::byte> bytes(bytes_of(view.dtype, element_count(view.shape)));
      executor_->read(view.buffer, 0, bytes);
      outputs[name] = numbers_of(HostTensor::from(view.dtype, view.shape, std::move(bytes)));
    }
    clear_padding(graph_, entry, inputs, outputs);
    return outputs;
  }

 private:
  const Graph& graph_;
  Plan plan_;
  std::unique_ptr<Executor> executor_;
};

}  // namespace tachy::test
