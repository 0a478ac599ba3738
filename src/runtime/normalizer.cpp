#include "runtime/normalizer.h"

namespace tachy {
namespace {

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

}  // namespace tachy
