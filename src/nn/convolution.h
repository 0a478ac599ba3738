// Filters over [batch, one to three axes, channels], with weights as PyTorch stores them and no bias.
#pragma once

#include "graph/ops.h"

namespace tachy::nn {

// Each has a number for every axis, or one for all. Padding lies on both sides.
struct Sliding {
  Shape stride{1};
  Shape padding{0};
  Shape dilation{1};
};

// w is [outputs, channels, size...], or [channels, 1, size...] to filter each channel alone.
Value convolution(Value x, Value w, const Sliding& sliding);
// w is [channels, outputs, size...]. `extra` is torch's `output_padding`.
Value transposed_convolution(Value x, Value w, const Shape& stride, const Shape& padding, const Shape& extra);

// As torchvision's, with one group. At each place of the result, `offsets` has a step down and one across for each tap,
// and `mask` a factor.
Value deformable_convolution(Value x, Value offsets, Value mask, Value w, const Sliding& sliding);

// Over voxels [n, channels]. A row of `neighbours` [m, taps] names the voxel under each tap, or -1; w is [outputs,
// taps on any axes, channels].
Value sparse_convolution(Value voxels, Value neighbours, Value w);

// Padding counts as zeros in a mean, and not at all in a maximum. Neither is dilated.
Value average_pool(Value x, const Shape& size, const Shape& stride, const Shape& padding);
Value max_pool(Value x, const Shape& size, const Shape& stride, const Shape& padding);

}  // namespace tachy::nn
