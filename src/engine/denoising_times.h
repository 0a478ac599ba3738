// How a request's time divides among reading its text, denoising and decoding.
#pragma once

#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/workload.h"

namespace tachy {

struct DenoisingTimes {
  // The request reports the progress of `denoising`, at least before its first step and after its last.
  void measure(Runner& runner, std::string_view denoising, const auto& request) {
    const auto start = Clock::now();
    std::optional<double> first_ms;
    double last_ms = 0;
    int64_t steps = 1;
    const Progress others = std::exchange(runner.reporter.progress, [&](auto task, int64_t /*done*/, int64_t total) {
      if (task != denoising) return;
      last_ms = ms_since(start);
      first_ms = first_ms.value_or(last_ms);
      steps = total;
    });
    try {
      request();
    } catch (...) {
      runner.reporter.progress = others;
      throw;
    }
    runner.reporter.progress = others;
    text_ms.push_back(first_ms.value());
    step_ms.push_back((last_ms - *first_ms) / static_cast<double>(steps));
    decode_ms.push_back(ms_since(start) - last_ms);
  }

  std::vector<double> text_ms, step_ms, decode_ms;  // One for each request.
};

}  // namespace tachy
