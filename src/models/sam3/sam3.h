// SAM3's detector, as transformers' Sam3Model. Below, `grid` is the backbone's and `width` the detector's.
#pragma once

#include "graph/ops.h"
#include "models/sam3/config.h"

namespace tachy::sam3 {

// An image's features at three scales: level i is [grid << i, (grid + 1) << i, width], of which the last 1 << i columns
// are a margin.
using Pyramid = std::array<Value, 3>;
// From u8 [1, side, side, 3].
Pyramid encode_image(Value pixels, const nn::Weights& w, const Config& c);

struct Tokens {
  Value rows;     // [1, n, width]
  Value present;  // [n]: 1 for a token, and 0 for padding.
};
// From i32 [1, text rows].
Value encode_text(Value tokens, const nn::Weights& w, const Config& c);

struct Examples {
  Value boxes;    // [1, n, 4]: a centre across and down, a width and a height, in fractions of the image's sides.
  Value labels;   // i32 [1, n]: 1 if it is positive.
  Value down;     // [n, roi side, grid]: the share of each row of features in each row of a box's pooled ones.
  Value across;   // The same for columns.
  Value present;  // [n]
};
// A summary, and then a token for each.
Tokens encode_examples(const Examples& examples, const Pyramid& pyramid, const nn::Weights& w, const Config& c);

// A mask's logit is the product of its object's embedding with the pixel's.
struct Detections {
  Value scores;   // [1, queries, 1]
  Value boxes;    // [1, queries, 4], as those of examples.
  Value objects;  // [1, queries, width]
  Value pixels;   // As the pyramid's last level.
};
Detections detect_objects(const Pyramid& pyramid, const Tokens& prompt, const nn::Weights& w, const Config& c);

// The probabilities [n, 4 grid, 4 grid] of `objects` [n, width].
Value draw_masks(Value objects, Value pixels);

// Of the backbone's layers and of the detector's.
Value mlp(Value x, const nn::Weights& w, const Stack& stack);

}  // namespace tachy::sam3
