// Camera frames as clients hold them, turned into uint8 [height, width, 3].
#pragma once

#include <string>

#include "engine/request/array_view.h"
#include "io/image/image.h"

namespace tachy {

// Whether the shape is a colour frame's, with channels first or last.
bool has_frame_shape(const ArrayView& array);

// A view of the same pixels as [height, width, 3]. Throws if it is no colour frame; messages call it `name`.
// If alpha is kept, it may be [height, width, 4].
ArrayView channels_last(const ArrayView& array, const std::string& name, io::Alpha alpha = io::Alpha::drop);

// Which level a float between two of them gets. openpi rounds down; LeRobot keeps the float, so the nearest is best.
enum class Rounding : uint8_t { nearest, down };

// Of what `channels_last` returns: integers from 0 to 255, or floats from 0 to 1.
io::Image convert_frame(const ArrayView& frame, Rounding rounding, const std::string& name);

}  // namespace tachy
