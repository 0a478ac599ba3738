// The weights of resizing filters along one axis, for the host and for graphs.
#pragma once

#include <cstdint>
#include <vector>

namespace tachy {

// The source elements that one scaled element is made of: `first`, and those after it.
struct Blend {
  int64_t first = 0;
  std::vector<double> weights;
};

// OpenCV's INTER_AREA, for shrinking: each scaled element is the mean of a stretch of the source. If all stretches are
// `whole`, it is their plain sum.
std::vector<Blend> area_blends(int64_t from, int64_t to, bool whole);

// The cubic of OpenCV, and of torch without antialiasing. Scaled elements lie `step` apart, and edges repeat.
std::vector<Blend> cubic_blends(int64_t from, int64_t to, double step);

}  // namespace tachy
