// A depth model's answer, and what the host does to it.
#pragma once

#include <cstdint>
#include <vector>

#include "io/image/image.h"

namespace tachy::depth {

struct Map {
  int64_t height = 0;
  int64_t width = 0;
  std::vector<float> depth;  // [height, width]
  std::vector<float> sky;    // The same. It is negative where there is none.
};

// The sky has no depth, so this gives it the 99th percentile of the rest, unless either has at most ten pixels. It
// multiplies every depth by `scale`, and throws if a value is not finite.
void finish(Map& map, float scale);

// 1 for sky, and 0 for the rest.
std::vector<uint8_t> sky_mask(const Map& map);

// Inverse depth in grey, from black at its 2nd percentile to white at its 98th.
io::Image preview(const Map& map);

}  // namespace tachy::depth
