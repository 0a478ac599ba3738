// LeRobot converts to and from ALOHA's terms inside the policy, and so on normalised values. Its gripper angles are not
// openpi's.
#include <algorithm>
#include <cmath>

#include "models/smolvla/folder.h"
#include "tasks/policy/processing/processing.h"

namespace tachy::smolvla {
namespace {

struct Range {
  double lowest;
  double highest;

  [[nodiscard]] double at(double fraction) const { return std::lerp(lowest, highest, fraction); }
  [[nodiscard]] double fraction(double value) const { return (value - lowest) / (highest - lowest); }
};

constexpr Range kOpening{0.01844, 0.058};  // In metres. The other two are in radians.
constexpr Range kModelAngles{0.4, 1.5};
constexpr Range kRobotAngles{-0.6213, 1.491};

double gripper_angle(double opening) {
  constexpr double kArm = 0.036;
  constexpr double kHorn = 0.022;
  return std::asin(std::clamp((kHorn * kHorn + opening * opening - kArm * kArm) / (2 * kHorn * opening), -1.0, 1.0));
}

// Negates the shoulders and the elbows of each row, and converts the grippers.
template <class T>
std::vector<T> converted(std::vector<T> rows, int64_t width, double (*gripper)(double)) {
  for (auto row = rows.begin(); row != rows.end(); row += width) {
    for (const int joint : {1, 2, 8, 9}) row[joint] = -row[joint];
    for (const int joint : {6, 13}) row[joint] = static_cast<T>(gripper(row[joint]));
  }
  return rows;
}

class Aloha final : public Processing {
 public:
  [[nodiscard]] std::vector<double> state(const PolicySpec& spec, std::span<const float> state) const override {
    return converted(Processing::state(spec, state), spec.state_width,
                     [](double x) { return kModelAngles.fraction(gripper_angle(kOpening.at(x))); });
  }

  [[nodiscard]] std::vector<double> actions(const PolicySpec& spec, std::span<const float> normalized,
                                            std::span<const float> state) const override {
    const std::vector<float> rows =
        converted(std::vector(normalized.begin(), normalized.end()), spec.settings.action_width,
                  [](double x) { return kRobotAngles.fraction(kModelAngles.at(x)); });
    return Processing::actions(spec, rows, state);
  }

  [[nodiscard]] std::vector<float> normalize_actions(const PolicySpec& spec, std::span<const float> rows,
                                                     std::span<const float> state) const override {
    return converted(Processing::normalize_actions(spec, rows, state), spec.settings.action_width,
                     [](double x) { return kModelAngles.fraction(kRobotAngles.at(x)); });
  }
};

}  // namespace

std::shared_ptr<const Processing> aloha_processing() { return std::make_shared<Aloha>(); }

}  // namespace tachy::smolvla
