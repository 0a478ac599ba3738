// BiRefNet: a Swin backbone at two scales, and a decoder that looks at the image's own pixels again at every level.
#pragma once

#include "models/birefnet/swin.h"

namespace tachy::birefnet {

struct Config {
  SwinConfig swin;
  bool has_batch_norms = true;  // A model that was trained on batches of one has none.
  // The decoder stacks blocks of the image as channels, by (colour, row, column). Until November 2024 the makers' code
  // stacked them by (column, row, colour).
  bool stacks_by_column = false;
};

// An image [height, width, 3] of levels up to 255, whose sides are multiples of 32, to its alpha [height, width].
Value alpha(Value image, nn::WeightSource& weights, const Config& c);

}  // namespace tachy::birefnet
