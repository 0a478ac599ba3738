#include "nn/spatial/resnet.h"

#include <fmt/core.h>

#include <algorithm>

#include "graph/building.h"
#include "nn/axes.h"
#include "nn/spatial/convolution.h"

namespace tachy::nn {
namespace {

constexpr auto kResNets = std::to_array<ResNet>({{"resnet18", {2, 2, 2, 2}},
                                                 {"resnet34", {3, 4, 6, 3}},
                                                 {"resnet50", {3, 4, 6, 3}, true},
                                                 {"resnet101", {3, 4, 23, 3}, true},
                                                 {"resnet152", {3, 8, 36, 3}, true}});
constexpr int64_t kStemWidth = 64;
constexpr float kNormEpsilon = 1e-5F;

struct FeatureMap {
  Value x;
  Margin margin;
};

Value norm_groups_of_16(const FeatureMap& map, const Weights& w) {
  constexpr int64_t kGroup = 16;
  const int64_t images = map.x.dim(0);
  const int64_t channels = map.x.dim(3);
  const auto mean = [&](Reduction reduction, Value x) {
    const int64_t pixels = x.dim(1) * x.dim(2);
    const Value sums = sum(reshape(reduce(reduction, x, kGroup), {images, 1, pixels, channels / kGroup}), 2);
    return repeat(sums * (1 / static_cast<float>(pixels * kGroup)), kGroup, channels);
  };
  const Value inside = drop_margin(map.x, map.margin);
  const Value centre = mean(Reduction::sum, inside);
  const Value factor = rsqrt(mean(Reduction::sum_squares, inside - centre) + kNormEpsilon) * w.weight({channels});
  return (map.x - centre) * factor + w.bias(channels);
}

// Along one axis of an image, tap t of place p lies at `first + p * stride + t`.
struct Sweep {
  int64_t places, taps, stride, first;
};

// What lies under the taps, in one step: [n, places down, places across, any taps, channels]. Zeros surround the image.
Value look_under(const FeatureMap& map, Sweep down, Sweep across) {
  const Shape& size = map.x.shape();
  const int64_t taps = down.taps * across.taps;
  Shape shape{size[0], down.places, across.places};
  std::vector<int32_t> pixels;
  for (int64_t place = 0, places = element_count(shape); place < places; ++place) {
    const int64_t image = place / across.places / down.places;
    for (int64_t tap = 0; tap < taps; ++tap) {
      const int64_t y = down.first + place / across.places % down.places * down.stride + tap / across.taps;
      const int64_t x = across.first + place % across.places * across.stride + tap % across.taps;
      const bool is_inside = 0 <= y && y < size[1] - map.margin.rows && 0 <= x && x < size[2] - map.margin.columns;
      pixels.push_back(is_inside ? static_cast<int32_t>((image * size[1] + y) * size[2] + x) : -1);
    }
  }
  if (taps > 1) shape.push_back(taps);
  Graph& graph = map.x.graph();
  const std::string name = fmt::format("pixels {} from {} {} of {} less {} {}", to_string(shape), down.first,
                                       across.first, to_string(size), map.margin.rows, map.margin.columns);
  const Value indices = graph.tensor(name, HostTensor::from(DType::i32, shape, std::move(pixels)));
  shape.push_back(1);
  return choose(reshape(map.x, {row_count(size), size[3]}), indices) * less(graph.scalar(-1), reshape(indices, shape));
}

// The 7×7 convolution of stride 2, and its norm. Three channels would leave a matmul idle, so it reads cells of 2×8
// pixels. Each cell starts four neighbouring pixels of the result, whose filters reach over 4×2 cells.
FeatureMap stem(Value images, const Weights& conv, const Weights& norm, const ResNet& c) {
  const int64_t height = ceil_div(images.dim(1), 2);
  const int64_t width = ceil_div(images.dim(2), 2);
  const int64_t rows = height + 3;
  const int64_t cells = ceil_div(width, 4) + 1;
  Value x = look_under({images}, {rows, 2, 2, -3}, {cells, 8, 8, -3});

  const Value filter = pad(permute(conv.weight({kStemWidth, 3, 7, 7}), {0, 2, 3, 1}), 1, 0, 1);
  std::vector<Value> shifted;
  std::vector<int64_t> taps;
  for (int64_t i = 0; i < 4; ++i) {
    shifted.push_back(pad(filter, 2, 2 * i, 9 - 2 * i));
    taps.insert(taps.end(), {i * cells, i * cells + 1});
  }
  const Value by_cell = permute(reshape(concat(shifted, 0), {4 * kStemWidth, 4, 2, 2, 24}), {0, 1, 3, 2, 4});
  x = convolve(reshape(x, {x.dim(0), rows, cells, 48}), reshape(by_cell, {4 * kStemWidth, 384}), taps);

  if (!c.group_norm) x = batch_norm(x, norm, kStemWidth);
  const FeatureMap map{reshape(x, {x.dim(0), rows, 4 * cells, kStemWidth}), {3, 4 * cells - width}};
  return {c.group_norm ? norm_groups_of_16(map, norm) : map.x, map.margin};
}

// ReLU, then the maximum of 3×3 pixels with a stride of 2. It leaves a margin that can be halved three times.
FeatureMap relu_and_pool(const FeatureMap& map) {
  const int64_t height = ceil_div(map.x.dim(1) - map.margin.rows, 2);
  const int64_t width = ceil_div(map.x.dim(2) - map.margin.columns, 2);
  const int64_t rows = round_up(height, 8) + 8;
  const int64_t columns = round_up(width, 8) + 8;
  Value x = map.x.graph().scalar(0);
  for (const int64_t down : {-1, 0, 1}) {
    for (const int64_t across : {-1, 0, 1}) {
      x = apply(Fn::maximum, {x, look_under(map, {rows, 1, 2, down}, {columns, 1, 2, across})});
    }
  }
  return {x, {rows - height, columns - width}};
}

FeatureMap residual_block(const FeatureMap& in, const Weights& w, int64_t width, int64_t stride, const ResNet& c) {
  const auto layer = [&](FeatureMap map, const std::string& conv, const std::string& norm, int64_t outputs,
                         int64_t size, int64_t step) {
    const Value filter = (w / conv).weight({outputs, map.x.dim(3), size, size});
    map = {convolution(map.x, filter, {.stride = {step}, .padding = {size / 2}, .margin = map.margin}),
           {map.margin.rows / step, map.margin.columns / step}};
    map.x = c.group_norm ? norm_groups_of_16(map, w / norm) : batch_norm(map.x, w / norm, outputs);
    return map;
  };
  const auto relu = [](const FeatureMap& map) { return FeatureMap{maximum(map.x, 0), map.margin}; };

  const int64_t outputs = c.has_bottlenecks ? 4 * width : width;
  const bool keeps_shape = stride == 1 && outputs == in.x.dim(3);
  const FeatureMap skip = keeps_shape ? in : layer(in, "downsample.0", "downsample.1", outputs, 1, stride);
  FeatureMap h;
  if (c.has_bottlenecks) {
    h = relu(layer(in, "conv1", "bn1", width, 1, 1));
    h = relu(layer(h, "conv2", "bn2", width, 3, stride));
    h = layer(h, "conv3", "bn3", outputs, 1, 1);
  } else {
    h = relu(layer(in, "conv1", "bn1", width, 3, stride));
    h = layer(h, "conv2", "bn2", width, 3, 1);
  }
  return relu({h.x + skip.x, h.margin});
}

}  // namespace

Value batch_norm(Value x, const Weights& w, int64_t channels) {
  const Value scale = w.weight({channels}) * rsqrt(w.parameter("running_var", {channels}) + kNormEpsilon);
  const Value shift = w.bias(channels) - w.parameter("running_mean", {channels}) * scale;
  return x * tile(scale, x.dim(-1)) + tile(shift, x.dim(-1));
}

std::vector<std::string_view> ResNet::names() {
  std::vector<std::string_view> names(kResNets.size());
  std::ranges::transform(kResNets, names.begin(), &ResNet::name);
  return names;
}

ResNet ResNet::published(size_t index) { return kResNets.at(index); }

Value resnet(Value images, const Weights& w, const ResNet& c, Modules modules) {
  expect(images.rank() == 4 && images.dim(3) == 3 && images.dim(1) * images.dim(2) <= 1 << 22 &&
             row_count(images.shape()) <= 1 << 27,
         "ResNet", "needs RGB images of at most 2^22 pixels each, and 2^27 in a batch", {images});
  const auto module = [&](const std::string& name, int64_t number) {
    return modules == Modules::named ? w / name : w / number;
  };
  FeatureMap map = relu_and_pool(stem(images, module("conv1", 0), module("bn1", 1), c));
  for (int64_t stage = 0; stage < 4; ++stage) {
    const Weights blocks = module(fmt::format("layer{}", stage + 1), stage + 4);
    for (int64_t i = 0; i < c.depths.at(stage); ++i) {
      map = residual_block(map, blocks / i, kStemWidth << stage, stage > 0 && i == 0 ? 2 : 1, c);
    }
  }
  return drop_margin(map.x, map.margin);
}

}  // namespace tachy::nn
