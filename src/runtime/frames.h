// Camera frames as clients hold them, turned into uint8 [height, width, 3].
#pragma once

#include <string>

#include "io/image.h"
#include "runtime/array_view.h"

namespace tachy {

// Whether the shape is a colour frame's, with channels first or last.
bool has_frame_shape(const ArrayView& array);

// A view of the same pixels as [height, width, 3]. Throws if it is no colour frame; messages call it `name`.
ArrayView channels_last(const ArrayView& array, const std::string& name);

// Of what `channels_last` returns: integers from 0 to 255, or floats from 0 to 1, which go to the nearest level.
io::Image convert_frame(const ArrayView& frame, const std::string& name);

}  // namespace tachy
