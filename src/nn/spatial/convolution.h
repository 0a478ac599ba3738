// Convolutions and pooling over [batch, one to three axes, channels], with weights as PyTorch stores them.
#pragma once

#include <optional>

#include "graph/ops.h"
#include "nn/weights.h"

namespace tachy::nn {

// Rows below and columns to the right of an image [..., height, width, channels] that are no part of it, and may hold
// anything finite. Cleared, they pad it on both sides, as the next row or frame begins right after them. So a network
// that carries a margin through its layers never makes a padded copy.
struct Margin {
  int64_t rows = 0;
  int64_t columns = 0;
};
Value add_margin(Value x, Margin margin);
Value drop_margin(Value x, Margin margin);

// Each shape has a number for every axis, or one for all.
struct Sliding {
  Shape stride{1};
  Shape padding{0};  // On both sides.
  Shape dilation{1};
  // If set, the result keeps x's size and margin, and `padding` counts the zeros before x: size - 1 is causal. x may
  // lack the batch axis, and its first axis needs no margin. A stride of 2 halves a batch of images and their margin.
  std::optional<Margin> margin;
};

// w is [outputs, channels, size...], or [channels, 1, size...] to filter each channel alone.
Value convolution(Value x, Value w, const Sliding& sliding);
// The layer: to so many `outputs`, with a bias. With a single tap and the default `sliding`, x may have any axes.
Value convolution(Value x, const Weights& w, int64_t outputs, const Shape& size, const Sliding& sliding = {});
// The 3×3 layer after nearest-neighbour upsampling by 2, for one image with a margin of one column.
Value upsampled_convolution(Value x, const Weights& w, int64_t outputs);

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

// Each 2×2 pixels of [batch, height, width, channels] become one, whose channels are theirs row by row.
Value space_to_depth(Value x);

}  // namespace tachy::nn
