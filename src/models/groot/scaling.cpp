#include "models/groot/scaling.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "core/error.h"

namespace tachy::groot {
namespace {

using Vector = std::array<double, 3>;

double dot(const Vector& a, const Vector& b) { return std::inner_product(a.begin(), a.end(), b.begin(), 0.0); }

struct Pose {
  Vector place{};
  std::array<Vector, 3> rows{};  // Of its rotation.

  // By Gram and Schmidt.
  template <class T>
  static Pose read(std::span<T> values, const char* noun) {
    const auto unit = [&](const Vector& v) {
      const double length = std::sqrt(dot(v, v));
      if (length > 1e-6) return Vector{v[0] / length, v[1] / length, v[2] / length};
      throw Error("{} holds no rotation; expected xyz, and then two rows of a rotation matrix", noun);
    };
    const Vector a = unit({values[3], values[4], values[5]});
    const double along = dot(a, {values[6], values[7], values[8]});
    const Vector b = unit({values[6] - along * a[0], values[7] - along * a[1], values[8] - along * a[2]});
    const Vector c{a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]};
    return {{values[0], values[1], values[2]}, {a, b, c}};
  }

  [[nodiscard]] Vector column(size_t i) const { return {rows[0].at(i), rows[1].at(i), rows[2].at(i)}; }

  [[nodiscard]] Pose inverse() const {
    return {{-dot(column(0), place), -dot(column(1), place), -dot(column(2), place)},
            {column(0), column(1), column(2)}};
  }

  // Takes a pose from this one's frame to the frame that this one is in.
  void carry(std::span<double> values) const {
    const Pose inner = read(values, "a pose of the actions");
    for (size_t i = 0; i < 3; ++i) {
      values[i] = dot(rows.at(i), inner.place) + place.at(i);
      values[3 + i] = dot(rows[0], inner.column(i));
      values[6 + i] = dot(rows[1], inner.column(i));
    }
  }
};

enum class Towards : uint8_t { robot, model };

void rebase(std::span<double> action, const Relative& group, std::span<const float> robot_state, Towards towards) {
  const std::span<double> values = action.subspan(group.first, group.width);
  const std::span<const float> anchor = robot_state.subspan(group.anchor, group.width);
  if (group.is_pose) {
    const Pose pose = Pose::read(anchor, "a pose of the state");
    return (towards == Towards::robot ? pose : pose.inverse()).carry(values);
  }
  for (size_t i = 0; i < values.size(); ++i) values[i] += towards == Towards::robot ? anchor[i] : -anchor[i];
}

float normalized(double value, Interval interval, bool clips) {
  if (interval.low == interval.high) return 0;
  const double scaled = 2 * (value - interval.low) / (interval.high - interval.low) - 1;
  return static_cast<float>(clips ? std::clamp(scaled, -1.0, 1.0) : scaled);
}

}  // namespace

std::vector<double> Scaling::normalize_state(std::span<const float> robot_state) const {
  std::vector<double> values(state.size());
  for (size_t i = 0; i < state.size(); ++i) values[i] = normalized(robot_state[i], state[i], clips_inputs);
  return values;
}

std::vector<double> Scaling::to_robot(std::span<const float> rows, int64_t padded,
                                      std::span<const float> robot_state) const {
  std::vector<double> result;
  for (size_t row = 0; row < rows.size() / padded; ++row) {
    std::vector<double> values;
    for (const auto [low, high] : action.at(row)) {
      const double value = rows[row * padded + values.size()];
      values.push_back(((clips_actions ? std::clamp(value, -1.0, 1.0) : value) + 1) / 2 * (high - low) + low);
    }
    for (const Relative& group : relatives) rebase(values, group, robot_state, Towards::robot);
    if (libero_gripper) {
      double& gripper = values[*libero_gripper];
      gripper = gripper == 0.5 ? 0 : std::copysign(1, 0.5 - gripper);
    }
    result.insert(result.end(), values.begin(), values.end());
  }
  return result;
}

std::vector<float> Scaling::from_robot(std::span<const float> rows, int64_t padded,
                                       std::span<const float> robot_state) const {
  const size_t width = action.front().size();
  std::vector<float> result(rows.size() / width * padded);
  for (size_t row = 0; row < rows.size() / width; ++row) {
    const std::span<const float> given = rows.subspan(row * width, width);
    std::vector<double> values(given.begin(), given.end());
    if (libero_gripper) values[*libero_gripper] = (1 - values[*libero_gripper]) / 2;
    for (const Relative& group : relatives) rebase(values, group, robot_state, Towards::model);
    for (size_t i = 0; i < width; ++i)
      result[row * padded + i] = normalized(values[i], action.at(row)[i], clips_inputs);
  }
  return result;
}

}  // namespace tachy::groot
