#include "tasks/policy/processing/normalizer.h"

#include <algorithm>
#include <cmath>

namespace tachy {
namespace {

// Training data lies within about 1 once normalised; degrees taken for radians land near 57.
constexpr double kFarNormalized = 10;
// A joint that rarely moves has narrow quantiles, so a far value must also pass the extremes by so many of their spans.
constexpr double kFarSpans = 2;

// A constant's quantiles and extremes differ by float32's rounding.
constexpr double kConstantsSpan = 1e-6;

bool is_within(double share, double span, double centre) {
  return std::abs(span) <= share * std::max(1.0, std::abs(centre));
}

// LeRobot's.
struct Narrow {
  Narrow(const Normalizer& wide, size_t dimension)
      : first(static_cast<float>(wide.first[dimension])),
        second(static_cast<float>(wide.second[dimension])),
        epsilon(static_cast<float>(wide.epsilon)) {}

  [[nodiscard]] float span() const { return second == first ? epsilon : second - first; }

  float first;
  float second;
  float epsilon;
};

}  // namespace

std::optional<Normalizer> Normalizer::named(const std::string& mode) {
  if (mode == "IDENTITY") return Normalizer();
  if (mode == "MEAN_STD") return Normalizer{Kind::deviation, mode, "mean", "std"};
  if (mode == "MIN_MAX") return Normalizer{Kind::interval, mode, "min", "max"};
  if (mode == "QUANTILES") return Normalizer{Kind::interval, mode, "q01", "q99"};
  if (mode == "QUANTILE10") return Normalizer{Kind::interval, mode, "q10", "q90"};
  return std::nullopt;
}

double Normalizer::normalize(double value, size_t dimension) const {
  if (kind == Kind::identity) return value;
  if (arithmetic == Arithmetic::openpi) {
    const double offset = value - first[dimension];
    if (kind == Kind::deviation) return offset / (second[dimension] + epsilon);
    return offset / (second[dimension] - first[dimension] + epsilon) * 2 - 1;
  }
  const Narrow narrow(*this, dimension);
  const float offset = static_cast<float>(value) - narrow.first;
  if (kind == Kind::deviation) return offset / (narrow.second + narrow.epsilon);
  if (arithmetic == Arithmetic::lerobot) return 2 * offset / narrow.span() - 1;
  return offset / (narrow.second - narrow.first + narrow.epsilon) * 2 - 1;
}

double Normalizer::unnormalize(float value, size_t dimension) const {
  if (kind == Kind::identity) return value;
  if (arithmetic == Arithmetic::openpi) {
    if (kind == Kind::deviation) return value * (second[dimension] + epsilon) + first[dimension];
    return (value + 1) / 2 * (second[dimension] - first[dimension] + epsilon) + first[dimension];
  }
  const Narrow narrow(*this, dimension);
  if (kind == Kind::deviation) return value * narrow.second + narrow.first;
  if (arithmetic == Arithmetic::lerobot) return (value + 1) * narrow.span() / 2 + narrow.first;
  return (value + 1) / 2 * (narrow.second - narrow.first) + narrow.first;
}

bool Normalizer::is_still(size_t dimension) const {
  if (kind == Kind::identity) return false;
  const double scale = second[dimension] - (kind == Kind::interval ? first[dimension] : 0);
  const bool is_constant = !lowest.empty() && !has_moved(dimension);
  return is_within(is_constant ? kConstantsDeviation : kConstantsSpan, scale, first[dimension]);
}

double Normalizer::resting_value(size_t dimension) const {
  const double centre = kind == Kind::interval ? (first[dimension] + second[dimension]) / 2 : first[dimension];
  if (lowest.empty() || has_moved(dimension)) return centre;
  // A mean is rounded, but an extreme is the very value that training normalised.
  return is_within(kConstantsDeviation, lowest[dimension] - centre, centre) ? lowest[dimension] : centre;
}

bool Normalizer::has_moved(size_t dimension) const {
  return !lowest.empty() && !is_within(kConstantsSpan, highest[dimension] - lowest[dimension], lowest[dimension]);
}

bool Normalizer::is_far(double value, size_t dimension) const {
  const bool is_scaled = kind != Kind::identity;
  if (is_scaled && (!(std::abs(normalize(value, dimension)) > kFarNormalized) || is_still(dimension))) return false;
  if (!has_moved(dimension)) return is_scaled;
  const double room = kFarSpans * (highest[dimension] - lowest[dimension]);
  return value < lowest[dimension] - room || value > highest[dimension] + room;
}

std::pair<double, double> Normalizer::usual_range(size_t dimension) const {
  if (kind == Kind::identity) return std::minmax({lowest[dimension], highest[dimension]});
  const float reach = kind == Kind::deviation ? 2 : 1;
  return std::minmax({unnormalize(-reach, dimension), unnormalize(reach, dimension)});
}

}  // namespace tachy
