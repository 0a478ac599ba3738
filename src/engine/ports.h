// An entry point's inputs and outputs in an executor, by name.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "backends/executor.h"
#include "plan/compile.h"

namespace tachy {

inline constexpr auto kClipped =
    "a value was past its calibrated range, and was clipped; calibrate on more varied data, or with a larger --margin";

struct Ports {
  const EntryPoint& entry;
  Executor& executor;

  template <class Values>
  void write(const std::string& name, const Values& values) const {
    executor.write(entry.inputs.at(name).buffer, 0, std::as_bytes(std::span(values)));
  }

  template <class T>
  void read(const std::string& name, std::span<T> values) const {
    executor.read(entry.outputs.at(name).buffer, 0, std::as_writable_bytes(values));
  }

  // Calls `run`, which runs the entry point, and returns the sites whose static scales were too small meanwhile.
  template <class Run>
  [[nodiscard]] std::vector<size_t> watch(const Run& run) const {
    const auto output = entry.outputs.find(kSaturated);
    std::vector<int32_t> flags(output == entry.outputs.end() ? 0 : output->second.shape[0]);
    if (!flags.empty()) executor.write(output->second.buffer, 0, std::as_bytes(std::span(flags)));
    run();
    if (!flags.empty()) read(kSaturated, std::span(flags));
    std::vector<size_t> saturated;
    for (size_t site = 0; site < flags.size(); ++site) {
      if (flags[site] != 0) saturated.push_back(site);
    }
    return saturated;
  }
};

}  // namespace tachy
