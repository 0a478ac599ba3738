#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace tachy {

// The most deviation that a constant can be given, as a share of its value: it is the root of a rounding error.
inline constexpr double kConstantsDeviation = 1e-2;

// Maps robot units to the model's and back, in the trainer's own types and order of operations: one ulp can change a
// state's bin.
struct Normalizer {
  enum class Kind : uint8_t {
    identity,
    deviation,  // `first` is the mean, `second` the standard deviation.
    interval,   // `first` becomes -1 and `second` 1. Nothing is clipped.
  };
  enum class Arithmetic : uint8_t {
    lerobot,      // In float32. Epsilon stands in for an empty interval.
    lerobot_0_3,  // In float32. Epsilon widens every interval, but only on the way in.
    openpi,       // In float64. Epsilon widens every interval and deviation, both ways.
  };

  Kind kind = Kind::identity;
  std::string mode = "IDENTITY";  // As LeRobot names it.
  std::string first_name;         // Such as "q01".
  std::string second_name;
  std::vector<double> first;
  std::vector<double> second;
  Arithmetic arithmetic = Arithmetic::lerobot;
  double epsilon = 1e-8;
  // The extremes of the training data. Both are empty if the statistics do not say.
  std::vector<double> lowest;
  std::vector<double> highest;

  // One without statistics yet, or nothing if there is no such mode.
  static std::optional<Normalizer> named(const std::string& mode);

  [[nodiscard]] double normalize(double value, size_t dimension) const;
  [[nodiscard]] double unnormalize(float value, size_t dimension) const;

  // Whether training held the dimension at one value so steadily that it has no scale to normalise by.
  [[nodiscard]] bool is_still(size_t dimension) const;
  [[nodiscard]] double resting_value(size_t dimension) const;
  // Whether the extremes are known, and differ.
  [[nodiscard]] bool has_moved(size_t dimension) const;
  // Whether a value lies so far outside the training data that it must be a mistake. Never in a still dimension.
  [[nodiscard]] bool is_far(double value, size_t dimension) const;
  // Where most of the training data lies, from low to high. It is known for any dimension that can be far.
  [[nodiscard]] std::pair<double, double> usual_range(size_t dimension) const;
};

}  // namespace tachy
