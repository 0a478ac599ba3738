// FLUX.2's reference images, before they are encoded.
#pragma once

#include <string>

#include "io/image/image.h"

namespace tachy::flux {

// As diffusers prepares it: shrunk to the area of 1024×1024 if it is larger, then cropped about its centre to whole
// tokens. Throws if it is too small or too narrow; messages call it `name`.
io::Image fit_reference(io::Image image, const std::string& name);

}  // namespace tachy::flux
