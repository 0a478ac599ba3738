// Between a robot's units and the model's, for the states and the actions of one embodiment.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace tachy::groot {

// What -1 and 1 stand for.
struct Interval {
  float low = -1;
  float high = 1;
};

// Columns of an action that the model predicts from where the state stands.
struct Relative {
  int64_t first = 0;
  int64_t width = 0;
  int64_t anchor = 0;  // Its first column in the state.
  bool is_pose =
      false;  // Then it is xyz and two rows of a rotation, in the anchor's frame. Or else it is a difference.
};

struct Scaling {
  std::vector<Interval> state;
  std::vector<std::vector<Interval>> action;  // For each row of a chunk.
  std::vector<Relative> relatives;
  bool clips_inputs = true;
  bool clips_actions = true;
  // The model opens this gripper from 0 to 1, and LIBERO wants -1 for open and 1 for closed.
  std::optional<int64_t> libero_gripper;

  [[nodiscard]] std::vector<double> normalize_state(std::span<const float> robot_state) const;
  // From rows of `padded` values to rows in robot units, and back.
  [[nodiscard]] std::vector<double> to_robot(std::span<const float> rows, int64_t padded,
                                             std::span<const float> robot_state) const;
  [[nodiscard]] std::vector<float> from_robot(std::span<const float> rows, int64_t padded,
                                              std::span<const float> robot_state) const;
};

inline constexpr int64_t kPoseWidth = 9;

}  // namespace tachy::groot
