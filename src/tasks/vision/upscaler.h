// Real-ESRGAN from end to end: a picture in, a larger one out.
#pragma once

#include <string>

#include "engine/engine.h"
#include "io/image/image.h"

namespace tachy {

// Neighbouring tiles share at least twice this many pixels, and each gives the half that lies further inside it.
inline constexpr int64_t kTileContext = 32;
inline constexpr int64_t kSmallestTile = 3 * kTileContext;

struct Upscaled {
  io::Image image;
  int64_t tiles = 1;
};

// `model` is a safetensors file, or a folder with a model.safetensors, or the id of one in the hub's cache. A picture
// with a side longer than `tile` is cut into tiles, unless that is 0.
Upscaled upscale(const std::string& model, const io::Image& picture, int64_t tile, const EngineOptions& options,
                 const Progress& progress);

}  // namespace tachy
