#include "models/sam3/examples.h"

#include <algorithm>
#include <cmath>

namespace tachy::sam3 {
namespace {

using segment::kMostExamples;

// One axis of torchvision's `roi_align`, with its defaults: a bin is the mean of evenly spaced samples, about one to a
// cell, each of which blends two cells. `shares` is [bins, cells], and starts as zeros.
void share_out(float centre, float size, int64_t cells, std::span<float> shares) {
  const int64_t bins = std::ssize(shares) / cells;
  const auto extent = static_cast<float>(cells);
  const float start = (centre - size / 2) * extent;
  const float end = (centre + size / 2) * extent;
  const float step = std::max(end - start, 1.0F) / static_cast<float>(bins);
  const float samples = std::ceil(step);
  for (int64_t bin = 0; bin < bins; ++bin) {
    for (int sample = 0; sample < static_cast<int>(samples); ++sample) {
      float place = start + static_cast<float>(bin) * step + (static_cast<float>(sample) + 0.5F) * step / samples;
      if (place < -1 || place > extent) continue;
      place = std::clamp(place, 0.0F, extent - 1);
      const auto cell = static_cast<int64_t>(place);
      const float beyond = place - static_cast<float>(cell);
      shares[bin * cells + cell] += (1 - beyond) / samples;
      shares[bin * cells + std::min(cell + 1, cells - 1)] += beyond / samples;
    }
  }
}

}  // namespace

Examples example_inputs(Graph& graph, const Config& c) {
  const Shape shares{kMostExamples, c.roi_side, c.backbone.grid()};
  return {graph.input("boxes", DType::f32, {1, kMostExamples, 4}),
          graph.input("labels", DType::i32, {1, kMostExamples}), graph.input("down", DType::f32, shares),
          graph.input("across", DType::f32, shares), graph.input("box_mask", DType::f32, {kMostExamples})};
}

void write_examples(const Ports& ports, std::span<const segment::Example> examples, const Config& c) {
  const int64_t each = c.roi_side * c.backbone.grid();
  std::vector<float> boxes(kMostExamples * 4);
  std::vector<int32_t> labels(kMostExamples);
  std::vector<float> down(kMostExamples * each);
  std::vector<float> across(kMostExamples * each);
  std::vector<float> present(kMostExamples);
  for (int64_t i = 0; i < std::ssize(examples); ++i) {
    const auto [left, top, right, bottom, is_positive] = examples[i];
    const std::array box{(left + right) / 2, (top + bottom) / 2, right - left, bottom - top};
    std::ranges::copy(box, &boxes[4 * i]);
    labels[i] = is_positive ? 1 : 0;
    share_out(box[1], box[3], c.backbone.grid(), std::span(down).subspan(i * each, each));
    share_out(box[0], box[2], c.backbone.grid(), std::span(across).subspan(i * each, each));
    present[i] = 1;
  }
  ports.write("boxes", boxes);
  ports.write("labels", labels);
  ports.write("down", down);
  ports.write("across", across);
  ports.write("box_mask", present);
}

}  // namespace tachy::sam3
