// Finds the risks in an observation.
#pragma once

#include <string>
#include <vector>

#include "tasks/policy/processing/processor.h"
#include "tasks/policy/processing/risks.h"

namespace tachy {

struct Doubt {
  Risk risk;
  std::string cause;   // It holds none of the request's values, so a log need show it only once.
  std::string detail;  // The values, and what to check.
};

// Throws if the observation does not fit the policy at all.
std::vector<Doubt> find_doubts(const Observation& observation, const PolicySpec& spec);

}  // namespace tachy
