// Views of where one request's time goes.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "backends/executor.h"

namespace tachy::tools {

// The first part of its name.
std::string stage_of(const Step& step);

struct Profile {
  const EntryPoint* entry = nullptr;
  std::vector<StepTime> times;    // One for each of its steps.
  int64_t positions = INT64_MAX;  // That a cache held.

  // In the order in which the stages start.
  [[nodiscard]] std::vector<std::pair<std::string, double>> stages_ms() const;
  // A row for each group of equal steps: the same name, kernel and shapes.
  [[nodiscard]] std::string table() const;
  // The steps end to end, in Chrome's trace format, which Perfetto opens.
  [[nodiscard]] std::string trace() const;
};

}  // namespace tachy::tools
