// The toy task in closed loop.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "demo/world.h"
#include "tasks/policy/processing/processor.h"

namespace tachy::demo {

struct Episode {
  Goal goal;
  std::string prompt;
  std::vector<World> moments;  // Before the first action, and after each.

  [[nodiscard]] bool succeeded() const { return moments.back().delivered == goal; }
};

std::string instruction_for(Goal goal);
// Throws unless the text names exactly one block and one zone.
Goal goal_of(const std::string& instruction);

// A chunk of actions in robot units.
using Act = std::function<std::vector<float>(const Observation&)>;

// Ends when a block is let go in a zone, or time is up. The table and the noise come from `dice` alone, so every
// precision meets the same ones.
Episode play(Goal goal, std::string prompt, Dice dice, const PolicySpec& spec, const Act& act);

// Wilson's 95% interval of a rate of success.
std::pair<double, double> confidence_interval(int64_t successes, int64_t trials);

}  // namespace tachy::demo
