// What the benchmarks of models share.
#pragma once

#include <chrono>
#include <cmath>
#include <nlohmann/json_fwd.hpp>

#include "cli/commands.h"
#include "tools/profile.h"

namespace tachy::cli {

using Clock = std::chrono::steady_clock;

inline double ms_since(Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

inline double rounded(double value) { return std::round(value * 1e3) / 1e3; }

std::vector<std::string> override_names(const EngineOptions& options);
// Ends a summary with what the load took, and what the requests between `before` and `after` did.
void add_usage(nlohmann::ordered_json& summary, const Usage& before, const Usage& after, double load_ms);

// Prints the summary, and whatever the arguments ask of the profiles. A trace is of the first.
void report(const nlohmann::ordered_json& summary, const std::vector<Profile>& profiles, const BenchArguments& bench);

}  // namespace tachy::cli
