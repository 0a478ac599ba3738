// What a policy takes from earlier ticks of an episode: observations, and the chunks that it averages.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "tasks/policy/observation.h"
#include "tasks/policy/policy_spec.h"

namespace tachy {

// How many ticks ago each one that the policy reads was, oldest first, without the present. Empty for most policies.
std::vector<int64_t> history_ages(const PolicySpec& spec);

// The ticks of these ages, in their order. The first tick of an episode stands for all before it.
std::vector<int64_t> ticks_at(int64_t tick, std::span<const int64_t> ages);

// Throws if the policy depends on the past, and the observation does not state its tick.
int64_t tick_of(const Observation& observation, const PolicySpec& spec);

// The observation's moments of these ages, the present among them. Throws if its history lacks one.
std::vector<Moment> moments_at(const Observation& observation, std::span<const int64_t> ages, const PolicySpec& spec);

// ACT's temporal ensembling: each row becomes the weighted mean of all that were predicted for its tick. The last
// tick's chunk holds the means so far. Without a coefficient, or at the first tick, it changes nothing.
void ensemble(std::span<double> chunk, const Observation& observation, const PolicySpec& spec);
// Throws unless the observation has what that needs.
void check_ensemble(const Observation& observation, const PolicySpec& spec);

}  // namespace tachy
