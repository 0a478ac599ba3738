#pragma once

#include "models/groot/groot.h"

namespace tachy::groot {

// Frames [n, height, width, 3] of bytes, as normalised images [n, 3, height, width] whose sides are multiples of
// `unit`.
Value frame_images(Value frames, const Framing& framing, int64_t unit);

}  // namespace tachy::groot
