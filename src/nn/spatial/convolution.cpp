#include "nn/spatial/convolution.h"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "graph/building.h"
#include "nn/activations.h"
#include "nn/axes.h"

namespace tachy::nn {
namespace {

constexpr int64_t kMostTaps = 1024;

Shape for_each_axis(Value x, const Shape& numbers) {
  expect(3 <= x.rank() && x.rank() <= 5, "filter", "needs [batch, one to three axes, channels]", {x});
  expect(numbers.size() == 1 || std::ssize(numbers) == x.rank() - 2, "filter",
         "needs one size, stride and so on, or one for each axis", {x});
  return numbers.size() == 1 ? Shape(x.rank() - 2, numbers[0]) : numbers;
}

Shape filter_size(Value x, Value w) {
  expect(w.rank() == x.rank() && x.rank() >= 3, "filter", "needs weights with a size for each axis", {x, w});
  return {w.shape().begin() + 2, w.shape().end()};
}

// Each tap's place in a filter of this size, in row-major order.
std::vector<Shape> taps_of(Value x, const Shape& size) {
  std::vector<Shape> taps{{}};
  for (const int64_t count : size) {
    expect(std::ssize(taps) * count <= kMostTaps, "filter", "may have at most 1024 taps", {x});
    std::vector<Shape> longer;
    for (const Shape& tap : taps) {
      for (int64_t i = 0; i < count; ++i) longer.emplace_back(tap).push_back(i);
    }
    taps = std::move(longer);
  }
  return taps;
}

// A filter's places over x.
struct Window {
  Window(Value x, const Shape& sizes, const Sliding& sliding)
      : stride(for_each_axis(x, sliding.stride)),
        padding(for_each_axis(x, sliding.padding)),
        dilation(for_each_axis(x, sliding.dilation)),
        size(for_each_axis(x, sizes)),
        taps(taps_of(x, size)),
        result(x.shape()) {
    expect(!sliding.margin, "filter", "only a plain convolution takes a margin", {x});
    for (int64_t i = 0; i < axes(); ++i) {
      const int64_t room = x.dim(i + 1) + 2 * padding[i] - (size[i] - 1) * dilation[i];
      expect(room > 0, "filter", "must fit inside the padded value", {x});
      result[i + 1] = ceil_div(room, stride[i]);
    }
  }

  [[nodiscard]] int64_t axes() const { return std::ssize(size); }
  [[nodiscard]] Shape with_channels(int64_t channels) const {
    Shape shape = result;
    shape.back() = channels;
    return shape;
  }

  Shape stride, padding, dilation, size;
  std::vector<Shape> taps;
  Shape result;
};

// How many rows of x lie between a place of the result and each tap, for a filter over the axes before the channels.
std::vector<int64_t> tap_rows(Value x, const Shape& size, const Shape& dilation, const Shape& before) {
  const Shape strides = dense_strides(x.shape());
  const size_t first = strides.size() - 1 - size.size();
  std::vector<int64_t> rows;
  for (const Shape& tap : taps_of(x, size)) {
    int64_t elements = 0;
    for (size_t i = 0; i < tap.size(); ++i) elements += (tap[i] * dilation[i] - before[i]) * strides[first + i];
    rows.push_back(elements / x.dim(-1));
  }
  return rows;
}

// What lies under each tap, as views: every axis is split into whole strides and the place within one.
std::vector<Value> under_taps(Value x, const Window& window) {
  Shape split{x.dim(0)};
  for (int64_t i = 0; i < window.axes(); ++i) {
    const int64_t strides = ceil_div(x.dim(i + 1) + 2 * window.padding[i], window.stride[i]);
    x = pad(x, i + 1, window.padding[i], strides * window.stride[i] - x.dim(i + 1) - window.padding[i]);
    split.insert(split.end(), {strides, window.stride[i]});
  }
  split.push_back(x.dim(-1));
  std::vector<Value> views(window.taps.size(), reshape(x, split));
  for (size_t tap = 0; tap < views.size(); ++tap) {
    for (int64_t i = 0; i < window.axes(); ++i) {
      const auto [whole, within] = std::div(window.taps[tap][i] * window.dilation[i], window.stride[i]);
      views[tap] = slice(views[tap], 2 * i + 1, whole, whole + window.result[i + 1]);
      views[tap] = slice(views[tap], 2 * i + 2, within, within + 1);
    }
  }
  return views;
}

Value combine(Fn fn, const std::vector<Value>& terms, const Window& window) {
  const auto next = [fn](Value a, Value b) { return apply(fn, {a, b}); };
  return reshape(std::accumulate(terms.begin() + 1, terms.end(), terms[0], next), window.result);
}

// [outputs, channels, size...] as [outputs, size..., channels].
Value channels_last(Value w) { return move_axis(w, 1, w.rank() - 1); }

Value as_matrix(Value filter) {
  return reshape(filter, {filter.dim(0), element_count(filter.shape()) / filter.dim(0)});
}

// As [outputs, taps * channels].
Value by_tap(Value w) {
  const int64_t taps = element_count(w.shape()) / w.dim(0) / w.dim(1);
  return as_matrix(channels_last(reshape(w, {w.dim(0), w.dim(1), taps})));
}

// A convolution of one tap, so that it is rounded as the others are.
Value filter_unfolded(Value x, Value w) { return convolve(x, w, {0}); }

Value depthwise(Value x, Value w, const Window& window) {
  const Value rows = permute(by_tap(w), {1, 0});
  std::vector<Value> terms = under_taps(x, window);
  for (int64_t tap = 0; tap < rows.dim(0); ++tap) terms[tap] = terms[tap] * slice(rows, 0, tap, tap + 1);
  return combine(Fn::add, terms, window);
}

// The matmul reads its taps in place, and also fills the places where the filter hangs over the end.
Value unstrided(Value x, Value w, const Window& window) {
  for (int64_t i = 0; i < window.axes(); ++i) x = pad(x, i + 1, window.padding[i], window.padding[i]);
  x = convolve(x, by_tap(w), tap_rows(x, window.size, window.dilation, Shape(window.axes(), 0)));
  for (int64_t i = 1; i <= window.axes(); ++i) x = slice(x, i, 0, window.result[i]);
  return x;
}

// 1 inside an image of `height` by `width`, and 0 in the margin that those include. `shape` has as many elements.
Value margin_mask(Graph& graph, int64_t height, int64_t width, Margin margin, const Shape& shape) {
  std::vector<float> mask(height * width);
  for (int64_t row = 0; row < height - margin.rows; ++row)
    std::fill_n(&mask[row * width], width - margin.columns, 1.0F);
  return graph.tensor(fmt::format("margin mask {} {} {} {}", width, margin.rows, margin.columns, to_string(shape)),
                      HostTensor::from(DType::f32, shape, std::move(mask)));
}

// The matmul reads its taps in place, and the margin must be clear. The filter is [outputs, size..., channels].
Value unpadded(Value x, Value filter, const Shape& padding, Margin margin) {
  const Shape size(filter.shape().begin() + 1, filter.shape().end() - 1);
  for (int64_t i = 0, axis = x.rank() - 1 - std::ssize(size); i < std::ssize(size); ++i, ++axis) {
    const int64_t room = axis == x.rank() - 2 ? margin.columns : axis == x.rank() - 3 ? margin.rows : 0;
    expect(axis == 0 || (axis > 0 && std::max(padding[i], size[i] - 1 - padding[i]) <= room), "convolution",
           "the filter may reach no further than the margin", {x, filter});
  }
  return convolve(x, as_matrix(filter), tap_rows(x, size, Shape(size.size(), 1), padding));
}

// [batch, height / 2, width / 2, 2, 2 * channels]
Value in_squares(Value x) {
  return permute(reshape(x, {x.dim(0), x.dim(1) / 2, 2, x.dim(2) / 2, 2 * x.dim(3)}), {0, 1, 3, 2, 4});
}

Value joined(Value squares) {
  return reshape(squares, {squares.dim(0), squares.dim(1), squares.dim(2), 2 * squares.dim(4)});
}

Value with_margin(Value x, Value w, const Sliding& sliding, Margin margin) {
  const Shape padding = for_each_axis(w, sliding.padding);
  expect(x.rank() >= 3 && w.dim(1) == x.dim(-1) && sliding.dilation == Shape{1}, "convolution",
         "a margin needs an image, weights [outputs, channels, ...] and no dilation", {x, w});
  const int64_t height = margin.rows > 0 ? x.dim(-3) : 1;
  const int64_t width = x.dim(-2);
  if (sliding.stride == Shape{1}) {
    const Shape shape = margin.rows > 0 ? Shape{height, width, 1} : Shape{width, 1};
    return unpadded(x * margin_mask(x.graph(), height, width, margin, shape), channels_last(w), padding, margin);
  }
  // A stride of 2 is a stride of 1 after `space_to_depth` of both the image and the filter.
  expect(sliding.stride == Shape{2} && x.rank() == 4 && margin.rows > 1 && height % 2 == 0 && width % 2 == 0,
         "convolution", "with a margin, a stride must be 2, over a batch of images whose sides are even with it",
         {x, w});
  // Whole squares are cleared below, but an odd margin begins inside one.
  if (margin.rows % 2 + margin.columns % 2 > 0)
    x = x * margin_mask(x.graph(), height, width, margin, {height, width, 1});
  const Margin half{margin.rows / 2, margin.columns / 2};
  const Value mask = margin_mask(x.graph(), height / 2, width / 2, half, {height / 2, width / 2, 1});
  const Value cleared = joined(in_squares(x) * reshape(mask, {height / 2, width / 2, 1, 1}));
  Value filter = channels_last(w);
  for (const int i : {0, 1}) filter = pad(filter, i + 1, padding[i] % 2, (padding[i] + w.dim(i + 2)) % 2);
  return unpadded(cleared, space_to_depth(filter), {ceil_div(padding[0], 2), ceil_div(padding[1], 2)}, half);
}

// One coordinate of every tap at every place, counted from a border of zeros one pixel wide.
struct Between {
  Between(Value x, Value offsets, const Window& window, int64_t axis) {
    Graph& graph = x.graph();
    const auto steps = [&](int64_t count, int64_t step, int64_t at) {
      Shape shape(6, 1);
      shape[at] = count;
      return reshape(range(graph, count) * static_cast<float>(step), shape);
    };
    const Value regular = steps(window.result[axis + 1], window.stride[axis], axis + 1) +
                          steps(window.size[axis], window.dilation[axis], axis + 3) +
                          static_cast<float>(1 - window.padding[axis]);
    const Value at = clamp(regular + slice(offsets, -1, axis, axis + 1), 0, static_cast<float>(x.dim(axis + 1) + 1));
    whole = cast(at, DType::i32);
    fraction = at - whole;
  }

  Value whole, fraction;
};

}  // namespace

Value add_margin(Value x, Margin margin) { return pad(pad(x, -2, 0, margin.columns), -3, 0, margin.rows); }

Value drop_margin(Value x, Margin margin) {
  return slice(slice(x, -3, 0, x.dim(-3) - margin.rows), -2, 0, x.dim(-2) - margin.columns);
}

Value convolution(Value x, Value w, const Sliding& sliding) {
  if (sliding.margin) return with_margin(x, w, sliding, *sliding.margin);
  const Window window(x, filter_size(x, w), sliding);
  if (w.dim(1) != x.dim(-1)) {
    expect(w.dim(0) == x.dim(-1) && w.dim(1) == 1, "convolution",
           "needs weights [outputs, channels, ...] or [channels, 1, ...]", {x, w});
    return depthwise(x, w, window);
  }
  if (std::ranges::max(window.stride) == 1) return unstrided(x, w, window);
  const Value unfolded = concat(under_taps(x, window), -1);
  return filter_unfolded(reshape(unfolded, window.with_channels(unfolded.dim(-1))), by_tap(w));
}

Value convolution(Value x, const Weights& w, int64_t outputs, const Shape& size, const Sliding& sliding) {
  Shape shape = size;
  shape.insert(shape.begin(), {outputs, x.dim(-1)});
  const Value weight = w.weight(shape);
  const bool is_pointwise = element_count(size) == 1 && sliding.stride == Shape{1} && sliding.padding == Shape{0};
  const Value product = is_pointwise ? filter_unfolded(x, as_matrix(weight)) : convolution(x, weight, sliding);
  return product + w.bias(outputs);
}

// The mask's broadcast doubles the pixels, and the margin too.
Value upsampled_convolution(Value x, const Weights& w, int64_t outputs) {
  const Shape& size = x.shape();
  const Margin doubled{.columns = 2};
  const Value mask = margin_mask(x.graph(), 2, 2 * size[1], doubled, {2, size[1], 2, 1});
  x = reshape(reshape(x, {size[0], 1, size[1], 1, size[2]}) * mask, {2 * size[0], 2 * size[1], size[2]});
  const Value product = unpadded(x, channels_last(w.weight({outputs, size[2], 3, 3})), {1, 1}, doubled);
  return drop_margin(product + w.bias(outputs), {.columns = 1});
}

// Each place within a stride has a shorter filter of its own. One convolution runs them all, and they are interleaved.
Value transposed_convolution(Value x, Value w, const Shape& stride, const Shape& padding, const Shape& extra) {
  const Shape size = filter_size(x, w);
  expect(w.dim(0) == x.dim(-1), "transposed convolution", "needs weights [channels, outputs, ...]", {x, w});
  const int64_t axes = std::ssize(size);
  const Shape strides = for_each_axis(x, stride);
  const Shape extras = for_each_axis(x, extra);
  const Shape paddings = for_each_axis(x, padding);

  Shape lengths(axes);
  Shape shorter(axes);
  Shape split{w.dim(0), w.dim(1)};
  std::vector<int64_t> by_phase(2 * axes + 2);  // To [places within a stride, outputs, taps, channels].
  by_phase[axes] = 1;
  for (int64_t i = 0; i < axes; ++i) {
    lengths[i] = (x.dim(i + 1) - 1) * strides[i] + size[i] + extras[i] - 2 * paddings[i];
    expect(lengths[i] > 0, "transposed convolution", "the padding must leave a result", {x, w});
    shorter[i] = ceil_div(size[i] + extras[i], strides[i]);
    x = pad(x, i + 1, 0, shorter[i] - 1);  // It also lies before the next row.
    w = pad(w, i + 2, 0, shorter[i] * strides[i] - size[i]);
    split.insert(split.end(), {shorter[i], strides[i]});
    by_phase[i] = 2 * i + 3;
    by_phase[axes + 1 + i] = 2 * i + 2;
  }
  const std::vector<int64_t> rows = tap_rows(x, shorter, Shape(axes, -1), Shape(axes, 0));
  const Shape matrix{element_count(strides) * w.dim(1), std::ssize(rows) * w.dim(0)};
  const Value phases = convolve(x, reshape(permute(reshape(w, split), by_phase), matrix), rows);

  Shape apart(x.shape().begin(), x.shape().end() - 1);
  Shape whole = apart;
  std::vector<int64_t> interleaved{0};
  for (int64_t i = 0; i < axes; ++i) {
    apart.push_back(strides[i]);
    whole[i + 1] *= strides[i];
    interleaved.insert(interleaved.end(), {i + 1, axes + i + 1});
  }
  apart.push_back(w.dim(1));
  whole.push_back(w.dim(1));
  interleaved.push_back(2 * axes + 1);
  Value y = reshape(permute(reshape(phases, apart), interleaved), whole);
  for (int64_t i = 0; i < axes; ++i) y = slice(y, i + 1, paddings[i], paddings[i] + lengths[i]);
  return y;
}

Value deformable_convolution(Value x, Value offsets, Value mask, Value w, const Sliding& sliding) {
  const Window window(x, filter_size(x, w), sliding);
  const int64_t taps = std::ssize(window.taps);
  expect(x.rank() == 4 && w.dim(1) == x.dim(3) && offsets.shape() == window.with_channels(2 * taps) &&
             mask.shape() == window.with_channels(taps),
         "deformable convolution", "needs images, and at each place of the result two offsets and a factor a tap",
         {x, offsets, mask, w});
  const Value bordered = pad(pad(x, 1, 1, 2), 2, 1, 2);
  const int64_t pixels = row_count(bordered.shape());
  expect(pixels <= kWholeFloats, "deformable convolution", "needs at most 2^24 pixels", {x});
  const Value table = reshape(bordered, {pixels, x.dim(3)});

  const Shape places{x.dim(0), window.result[1], window.result[2], window.size[0], window.size[1]};
  const auto by_place = [&](Value values, int64_t columns) {
    Shape shape = places;
    shape.push_back(columns);
    return reshape(values, shape);
  };
  const Between down(x, by_place(offsets, 2), window, 0);
  const Between across(x, by_place(offsets, 2), window, 1);
  const Value images = reshape(range(x.graph(), x.dim(0)), {x.dim(0), 1, 1, 1, 1, 1});
  const auto width = static_cast<float>(bordered.dim(2));
  const Value corner = (images * static_cast<float>(bordered.dim(1)) + down.whole) * width + across.whole;
  const auto pixel = [&](float step) { return choose(table, reshape(cast(corner + step, DType::i32), places)); };
  const auto blend = [](Value a, Value b, Value fraction) { return a + (b - a) * fraction; };
  const Value sampled = blend(blend(pixel(0), pixel(1), across.fraction),
                              blend(pixel(width), pixel(width + 1), across.fraction), down.fraction);
  return filter_unfolded(reshape(sampled * by_place(mask, 1), window.with_channels(taps * x.dim(3))), by_tap(w));
}

Value sparse_convolution(Value voxels, Value neighbours, Value w) {
  const int64_t inputs = neighbours.dim(-1) * voxels.dim(-1);
  expect(voxels.rank() == 2 && neighbours.rank() == 2 && w.dim(-1) == voxels.dim(1) &&
             element_count(w.shape()) / w.dim(0) == inputs,
         "sparse convolution", "needs [voxels, channels], [places, taps] and [outputs, taps, channels]",
         {voxels, neighbours, w});
  return filter_unfolded(reshape(take(voxels, 0, neighbours), {neighbours.dim(0), inputs}),
                         reshape(w, {w.dim(0), inputs}));
}

Value average_pool(Value x, const Shape& size, const Shape& stride, const Shape& padding) {
  const Window window(x, size, {stride, padding});
  return combine(Fn::add, under_taps(x, window), window) / static_cast<float>(window.taps.size());
}

// A window that covers padding covers the nearest edge too, so copies of that change no maximum.
Value max_pool(Value x, const Shape& size, const Shape& stride, const Shape& padding) {
  const Window padded(x, size, {stride, padding});
  for (int64_t i = 0; i < padded.axes(); ++i) {
    expect(padded.padding[i] < padded.size[i], "max_pool", "the padding must be less than the size", {x});
    x = extend(x, i + 1, padded.padding[i], padded.padding[i], Edge::replicate);
  }
  const Window window(x, size, {stride});
  return combine(Fn::maximum, under_taps(x, window), window);
}

Value space_to_depth(Value x) { return joined(in_squares(x)); }

}  // namespace tachy::nn
