// Bounds on the actions that leave a policy.
#pragma once

#include <span>
#include <string>
#include <vector>

namespace tachy {

// In robot units. Each list is empty, or has a value, perhaps infinite, for each dimension of an action.
struct ActionLimits {
  std::vector<float> lowest;
  std::vector<float> highest;
  std::vector<float> step;  // From the state to the first action, and from each action to the next.

  // A joint that starts outside its range returns to it no faster than `step` allows.
  void clamp(std::span<float> actions, size_t width, std::span<const float> state) const;
  // One fixed text for each limit on which the clamped actions lie.
  [[nodiscard]] std::vector<std::string> reached(std::span<const float> actions, size_t width,
                                                 std::span<const float> state,
                                                 std::span<const std::string> names) const;
};

}  // namespace tachy
