#include "nn/spatial/resampling.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "graph/building.h"
#include "nn/activations.h"
#include "nn/axes.h"

namespace tachy::nn {
namespace {

// Where element i of `to` lies among `from`. In float32, as torch rounds it.
float source_of(int64_t i, int64_t from, int64_t to, Interpolation kind) {
  const auto ratio = [](int64_t a, int64_t b) { return static_cast<float>(a) / static_cast<float>(b); };
  const auto at = static_cast<float>(i);
  if (kind == Interpolation::nearest) return std::floor(at * ratio(from, to));
  if (kind == Interpolation::bilinear_aligned_corners) return to == 1 ? 0 : at * ratio(from - 1, to - 1);
  return (at + 0.5F) * ratio(from, to) - 0.5F;
}

float weight_at(float distance, Interpolation kind) {
  constexpr float kA = -0.75F;
  const float d = std::abs(distance);
  if (kind != Interpolation::bicubic) return 1 - d;
  return d <= 1 ? ((kA + 2) * d - (kA + 3)) * d * d + 1 : kA * (((d - 5) * d + 8) * d - 4);
}

// A lookup for each tap. Lookups clamp their indices, which is what torch does at the edges.
Value resample(Value table, int64_t to, Interpolation kind) {
  const int64_t from = table.dim(0);
  const int taps = kind == Interpolation::nearest ? 1 : kind == Interpolation::bicubic ? 4 : 2;
  Value sum;
  for (int tap = 0; tap < taps; ++tap) {
    std::vector<int32_t> rows(to);
    std::vector<float> weights(to);
    for (int64_t i = 0; i < to; ++i) {
      const float source = source_of(i, from, to, kind);
      rows[i] = static_cast<int32_t>(std::floor(source)) + tap - (taps - 1) / 2;
      weights[i] = weight_at(source - static_cast<float>(rows[i]), kind);
    }
    const std::string name =
        fmt::format("interpolation {} from {} to {}, tap {}", static_cast<int>(kind), from, to, tap);
    Graph& graph = table.graph();
    const Value term = choose(table, graph.tensor(name + " rows", HostTensor::from(DType::i32, {to}, rows))) *
                       graph.tensor(name + " weights", HostTensor::from(DType::f32, {to, 1}, weights));
    sum = tap == 0 ? term : sum + term;
  }
  return sum;
}

// Along one axis, the two pixels that each of `to` lies between, with aligned corners. The margin takes the first.
struct Neighbours {
  Neighbours(Graph& graph, int64_t from, int64_t to, int64_t margin) : is_same(from == to) {
    std::vector<float> sources(to + margin);
    for (int64_t i = 0; i < to; ++i) sources[i] = source_of(i, from, to, Interpolation::bilinear_aligned_corners);
    const Value source = graph.tensor(fmt::format("aligned sources from {} to {} and {}", from, to, margin),
                                      HostTensor::from(DType::f32, {to + margin}, std::move(sources)));
    before = cast(source, DType::i32);
    after = clamp(before + 1, 0, static_cast<float>(from - 1));
    fraction = source - before;
  }

  [[nodiscard]] Value blend(int64_t axis, const std::function<Value(Value)>& look_up) const {
    const Value first = look_up(before);
    if (is_same) return first;
    Shape shape(3 - axis, 1);
    shape[0] = fraction.dim(0);
    return first + (look_up(after) - first) * reshape(fraction, shape);
  }

  bool is_same;
  Value before, after, fraction;
};

Shape resized(Shape shape, int64_t height, int64_t width, int64_t channels) {
  std::ranges::copy(Shape{height, width, channels}, shape.end() - 3);
  return shape;
}

}  // namespace

Value interpolate(Value x, int64_t height, int64_t width, Interpolation kind) {
  expect(x.rank() >= 3 && height > 0 && width > 0, "interpolate", "needs [..., height, width, channels] and a size",
         {x});
  // The width first: its table is a copy, and most images grow.
  x = along(x, -2, [&](Value table) { return resample(table, width, kind); });
  return along(x, -3, [&](Value table) { return resample(table, height, kind); });
}

Value interpolate_in_place(Value x, int64_t height, int64_t width, Margin from, Margin to) {
  expect(x.rank() == 3 && row_count(x.shape()) <= kWholeFloats, "interpolate", "needs one image of at most 2^24 pixels",
         {x});
  const Neighbours down(x.graph(), x.dim(0) - from.rows, height, to.rows);
  const Neighbours across(x.graph(), x.dim(1) - from.columns, width, to.columns);
  const Value table = reshape(x, {row_count(x.shape()), x.dim(2)});
  const auto in_row = [&](Value row) {
    const Value start = reshape(row, {row.dim(0), 1}) * static_cast<float>(x.dim(1));
    return across.blend(1, [&](Value column) { return choose(table, cast(start + column, DType::i32)); });
  };
  return down.blend(0, in_row);
}

Value pixel_shuffle(Value x, int64_t factor) {
  expect(x.rank() >= 3 && factor > 0 && x.dim(-1) % (factor * factor) == 0, "pixel_shuffle",
         "needs [..., height, width, channels] with a multiple of the factor's square as channels", {x});
  const int64_t channels = x.dim(-1) / (factor * factor);
  const Value squares = reshape(x, {row_count(x.shape()) / x.dim(-2), x.dim(-2), channels, factor, factor});
  return reshape(permute(squares, {0, 3, 1, 4, 2}),
                 resized(x.shape(), x.dim(-3) * factor, x.dim(-2) * factor, channels));
}

Value pixel_unshuffle(Value x, int64_t factor) {
  expect(x.rank() >= 3 && factor > 0 && x.dim(-3) % factor == 0 && x.dim(-2) % factor == 0, "pixel_unshuffle",
         "needs [..., height, width, channels] with sides that are multiples of the factor", {x});
  const int64_t across = x.dim(-2) / factor;
  const Value squares = reshape(x, {row_count(x.shape()) / x.dim(-2) / factor, factor, across, factor, x.dim(-1)});
  return reshape(permute(squares, {0, 2, 4, 1, 3}),
                 resized(x.shape(), x.dim(-3) / factor, across, x.dim(-1) * factor * factor));
}

}  // namespace tachy::nn
