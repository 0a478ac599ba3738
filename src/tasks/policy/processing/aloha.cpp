#include "tasks/policy/processing/aloha.h"

#include <algorithm>
#include <cmath>

namespace tachy::aloha {
namespace {

// A gripper's opening, in metres, and the two links that drive it.
constexpr double kShut = 0.01844;
constexpr double kOpen = 0.058;
constexpr double kHorn = 0.022;
constexpr double kLink = 0.036;
// The horn's angle, as the model's data has it and as the robot takes it.
constexpr double kModelShut = 0.5476;
constexpr double kModelOpen = 1.6296;
constexpr double kRobotShut = -0.6213;
constexpr double kRobotOpen = 1.491;

bool is_gripper(size_t dimension) { return dimension % 7 == 6; }
double turned(double value, size_t dimension) { return dimension % 7 == 1 || dimension % 7 == 2 ? -value : value; }

}  // namespace

double state_to_model(double value, size_t dimension) {
  if (!is_gripper(dimension)) return turned(value, dimension);
  const double opening = value * (kOpen - kShut) + kShut;
  const double sine = (kHorn * kHorn + opening * opening - kLink * kLink) / (2 * kHorn * opening);
  return (std::asin(std::clamp(sine, -1.0, 1.0)) - kModelShut) / (kModelOpen - kModelShut);
}

double action_to_model(double value, size_t dimension) {
  if (!is_gripper(dimension)) return turned(value, dimension);
  return value * (kRobotOpen - kRobotShut) + kRobotShut - kModelShut;
}

double action_from_model(double value, size_t dimension) {
  if (!is_gripper(dimension)) return turned(value, dimension);
  return (value + kModelShut - kRobotShut) / (kRobotOpen - kRobotShut);
}

}  // namespace tachy::aloha
