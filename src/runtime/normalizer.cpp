#include "runtime/normalizer.h"

namespace tachy {

float Normalizer::normalize(float value, size_t dimension) const {
  switch (kind) {
    case Kind::deviation: return (value - first[dimension]) / (second[dimension] + epsilon);
    case Kind::interval: return 2 * (value - first[dimension]) / span(dimension) - 1;
    default: return value;
  }
}

float Normalizer::unnormalize(float value, size_t dimension) const {
  switch (kind) {
    case Kind::deviation: return value * second[dimension] + first[dimension];
    case Kind::interval: return (value + 1) * span(dimension) / 2 + first[dimension];
    default: return value;
  }
}

float Normalizer::span(size_t dimension) const {
  const float span = second[dimension] - first[dimension];
  return span == 0 ? epsilon : span;
}

}  // namespace tachy
