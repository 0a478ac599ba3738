// An entry point's inputs and outputs in an executor, by name.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "backends/executor.h"

namespace tachy {

struct Ports {
  const EntryPoint& entry;
  Executor& executor;

  // From the element at `offset` on.
  template <class Values>
  void write(const std::string& name, const Values& values, int64_t offset = 0) const {
    const std::span elements(values);
    executor.write(entry.inputs.at(name).buffer, offset * sizeof(elements[0]), std::as_bytes(elements));
  }

  template <class T>
  void read(const std::string& name, std::span<T> values) const {
    executor.read(entry.outputs.at(name).buffer, 0, std::as_writable_bytes(values));
  }

  [[nodiscard]] std::vector<float> floats(const std::string& name) const {
    std::vector<float> values(element_count(entry.outputs.at(name).shape));
    read(name, std::span(values));
    return values;
  }
};

}  // namespace tachy
