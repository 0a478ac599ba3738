#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

namespace tachy {

// By nearest rank, so always one of the values. There is at least one.
template <class T>
T percentile(std::vector<T> values, double percent) {
  const auto rank = static_cast<size_t>(std::ceil(percent * static_cast<double>(values.size()) / 100));
  const auto place = values.begin() + (std::clamp<size_t>(rank, 1, values.size()) - 1);
  std::ranges::nth_element(values, place);
  return *place;
}

}  // namespace tachy
