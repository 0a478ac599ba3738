#include "tools/profile.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "backends/cuda/architecture.h"
#include "plan/cost.h"

namespace tachy::tools {
namespace {

double h100_floor_ms(const Step& step, int64_t positions) {
  return floor_ms(cost(step, positions), cuda::gpu_named("h100").peaks);
}

}  // namespace

std::string stage_of(const Step& step) { return step.name.substr(0, step.name.find('/')); }

std::vector<std::pair<std::string, double>> Profile::stages_ms() const {
  std::vector<std::pair<std::string, double>> stages;
  for (size_t i = 0; i < times.size(); ++i) {
    const std::string name = stage_of(entry->steps[i]);
    auto stage = std::ranges::find(stages, name, &std::pair<std::string, double>::first);
    if (stage == stages.end()) stage = stages.emplace(stage, name, 0);
    stage->second += times[i].ms;
  }
  return stages;
}

std::string Profile::table() const {
  struct Group {
    std::array<std::string, 3> key;
    int count = 0;
    double ms = 0;
    double floor_ms = 0;
  };
  std::vector<Group> groups;
  for (size_t i = 0; i < times.size(); ++i) {
    const Step& step = entry->steps[i];
    const std::array key{step.name, times[i].kernel, describe(step)};
    auto group = std::ranges::find(groups, key, &Group::key);
    if (group == groups.end()) group = groups.insert(group, {key});
    ++group->count;
    group->ms += times[i].ms;
    group->floor_ms += h100_floor_ms(step, positions);
  }

  std::string text = fmt::format("{:>6}{:>10}{:>10}{:>10}  {:<26}{:<30}{}\n", "count", "mean µs", "floor µs",
                                 "total ms", "name", "kernel", "work");
  for (const auto& [key, count, ms, floor] : groups) {
    text += fmt::format("{:>6}{:>10.1f}{:>10.1f}{:>10.3f}  {:<25} {:<29} {}\n", count, 1e3 * ms / count,
                        1e3 * floor / count, ms, key[0], key[1], key[2]);
  }
  return text;
}

std::string Profile::trace() const {
  nlohmann::ordered_json events;
  double start_us = 0;
  for (size_t i = 0; i < times.size(); ++i) {
    const Step& step = entry->steps[i];
    const nlohmann::ordered_json details{{"step", i},
                                         {"kernel", times[i].kernel},
                                         {"work", describe(step)},
                                         {"floor_us", 1e3 * h100_floor_ms(step, positions)}};
    events.push_back({{"name", step.name},
                      {"cat", stage_of(step)},
                      {"ph", "X"},
                      {"ts", start_us},
                      {"dur", 1e3 * times[i].ms},
                      {"pid", 1},
                      {"tid", 1},
                      {"args", details}});
    start_us += 1e3 * times[i].ms;
  }
  return nlohmann::ordered_json{{"traceEvents", events}}.dump() + "\n";
}

}  // namespace tachy::tools
