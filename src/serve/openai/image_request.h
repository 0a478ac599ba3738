// From the body of a request to /v1/images/generations to what it asks of a model.
#pragma once

#include <string>
#include <string_view>

#include "serve/transport/common.h"
#include "tasks/image/generator.h"

namespace tachy::serve {

struct ImageOrder {
  ImageRequest first;
  int64_t count = 1;  // Each further image has the next seed.
};

// Throws an ApiError, also for a parameter that is unknown or would go unheeded, and for any model but `served`.
ImageOrder read_order(std::string_view body, const std::string& served, ImageSize usual_size);

}  // namespace tachy::serve
