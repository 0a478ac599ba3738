#include "cli/report.h"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "core/write_file.h"

namespace tachy::cli {

std::vector<std::string> override_names(const EngineOptions& options) {
  std::vector<std::string> names;
  names.reserve(options.overrides.size());
  for (const auto& [pattern, precision] : options.overrides) {
    names.push_back(fmt::format("{}={}", pattern, precision_name(precision)));
  }
  return names;
}

void add_usage(nlohmann::ordered_json& summary, const Usage& before, const Usage& after, double load_ms) {
  summary["gpu_bytes"] = after.device_bytes;
  summary["load_s"] = rounded(load_ms / 1e3);
  summary["compilations"] = after.compilations - before.compilations;
  summary["captures"] = after.captures - before.captures;
  summary["allocations"] = after.allocations - before.allocations;
}

void report(const nlohmann::ordered_json& summary, const std::vector<Profile>& profiles, const BenchArguments& bench) {
  if (bench.trace) write_file(*bench.trace, profiles.front().trace());
  for (const Profile& profile : profiles) {
    // With --json, stdout holds nothing else.
    if (bench.profile) fmt::print(bench.json ? stderr : stdout, "{}\n", profile.table());
  }
  if (bench.json) {
    fmt::print("{}\n", summary.dump());
    return;
  }
  size_t width = 0;
  for (const auto& field : summary.items()) width = std::max(width, field.key().size() + 2);
  for (const auto& field : summary.items()) {
    std::string value = field.value().dump();
    std::erase_if(value, [](char letter) { return letter == '"' || letter == '{' || letter == '}'; });
    fmt::print("{:<{}}{}\n", field.key(), width, value);
  }
}

}  // namespace tachy::cli
