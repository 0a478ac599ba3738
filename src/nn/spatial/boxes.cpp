#include "nn/spatial/boxes.h"

#include <cmath>
#include <numbers>

#include "graph/building.h"
#include "nn/activations.h"
#include "nn/axes.h"
#include "nn/layers.h"
#include "nn/transformer/rotary.h"

namespace tachy::nn {
namespace {

Value part(Value boxes, int64_t index) {
  expect(boxes.rank() == 3 && boxes.dim(2) == 4, "boxes", "must be [batch, n, 4]", {boxes});
  return slice(boxes, 2, index, index + 1);
}

}  // namespace

Value box_waves(Value boxes, int64_t width) {
  expect(width % 2 == 0, "box_waves", "the width must be even", {boxes});
  Graph& graph = boxes.graph();
  const Value ordered = concat({part(boxes, 1), part(boxes, 0), part(boxes, 2), part(boxes, 3)}, 2);
  const Value frequencies = repeat(constant(graph, rotary_frequencies(width, 10000)), 2, width);
  const Value angles =
      repeat(ordered * (2 * std::numbers::pi_v<float>), width, 4 * width) * tile(frequencies, 4 * width);
  return sin(angles + tile(constant(graph, {0, std::numbers::pi_v<float> / 2}), 4 * width));
}

Value box_distances(Value boxes, int64_t axis, int64_t count) {
  constexpr float kScale = 8;
  Graph& graph = boxes.graph();
  const Value edges = part(boxes, axis) + part(boxes, axis + 2) * constant(graph, {-0.5F, 0.5F});
  const Value places = reshape(range(graph, count) / static_cast<float>(count), {count, 1});
  const Value distances = (places - reshape(edges, {boxes.dim(0), boxes.dim(1), 1, 2})) * kScale;
  return (log(maximum(distances, 0) + 1) - log(maximum(distances * -1, 0) + 1)) / std::log(kScale);
}

Value axial_bias(Value down, Value across) {
  expect(down.rank() == 4 && across.rank() == 4, "axial_bias", "needs [batch, n, places, heads] twice", {down, across});
  const Value sums =
      permute(reshape(down, {down.dim(0), down.dim(1), down.dim(2), down.dim(3), 1}), {0, 3, 1, 2, 4}) +
      permute(reshape(across, {across.dim(0), across.dim(1), 1, across.dim(2), across.dim(3)}), {0, 4, 1, 2, 3});
  return reshape(sums, {sums.dim(0), sums.dim(1), sums.dim(2), sums.dim(3) * sums.dim(4)});
}

Value refine_boxes(Value boxes, Value steps) {
  constexpr float kSmallest = 1e-3F;
  return sigmoid(log(clamp(boxes, kSmallest, 1) / clamp(boxes * -1 + 1, kSmallest, 1)) + steps);
}

}  // namespace tachy::nn
