#include "models/diffusion/unet.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "graph/building.h"
#include "nn/axes.h"
#include "nn/layers.h"

namespace tachy::diffusion {
namespace {

using nn::Weights;

// x tanh(log(1 + e^x))
Value mish(Value x) {
  const Value e = exp(x) + 1;
  return x * (-2 / (e * e + 1) + 1);
}

// Sines and then cosines, [timesteps, width].
Value timestep_waves(Graph& graph, const std::vector<int64_t>& timesteps, int64_t width) {
  const int64_t half = width / 2;
  const auto decay = static_cast<float>(std::log(1e4) / (half - 1));
  std::vector<float> table;
  for (const int64_t t : timesteps) {
    for (int64_t i = 0; i < width; ++i) {
      const float angle = static_cast<float>(t) * std::exp(static_cast<float>(i % half) * -decay);
      table.push_back(i < half ? std::sin(angle) : std::cos(angle));
    }
  }
  const Shape shape{std::ssize(timesteps), width};
  return graph.tensor("timestep waves " + to_string(shape), HostTensor::from(DType::f32, shape, std::move(table)));
}

// Activations are [batch, rows, channels], or [batch, rows, groups, a group's channels] after a norm.
class Unet {
 public:
  Unet(Value sample, int64_t action_width, Value conditions, int64_t step, const UnetConfig& c)
      : sample_(sample), action_width_(action_width), conditions_(conditions), step_(step), c_(c) {}

  [[nodiscard]] Value run(const Weights& w) const {
    Value x = sample_;
    const int64_t last = std::ssize(c_.widths) - 1;
    const auto two_blocks = [&](Value in, const Weights& own, int64_t level) {
      return block(block(in, own / 0, c_.widths[level]), own / 1, c_.widths[level]);
    };
    std::vector<Value> skips;
    for (int64_t level = 0; level <= last; ++level) {
      x = skips.emplace_back(two_blocks(x, w / "down_modules" / level, level));
      if (level < last) x = downsample(x, w / "down_modules" / level / 2);
    }
    x = two_blocks(x, w / "mid_modules", last);
    for (int64_t level = last; level > 0; --level) {
      const Weights own = w / "up_modules" / (last - level);
      x = concat({reshape(x, skips[level].shape()), skips[level]}, 2);
      x = upsample(two_blocks(x, own, level - 1), own / 2);
    }
    x = cleared(conv_norm_mish(x, w / "final_conv.0", c_.widths[0], UnetConfig::kFinalGroups));
    const Weights head = w / "final_conv.1";
    const auto widened = [&](Value rows) { return pad(rows, 0, 0, sample_.dim(2) - action_width_); };
    x = apply_filter(x, widened(filter_of(x, head, action_width_, 1)), 0);
    return cleared(x + widened(head.bias(action_width_)));
  }

 private:
  static int64_t channels_of(Value x) { return element_count(x.shape()) / x.dim(0) / x.dim(1); }

  // Without the sample's padding.
  [[nodiscard]] int64_t inputs_of(Value x) const { return x.id() == sample_.id() ? action_width_ : channels_of(x); }

  // Of x's rows, those before the margin.
  [[nodiscard]] int64_t length_of(Value x) const { return x.dim(1) * c_.horizon / (c_.horizon + c_.margin(x.dim(0))); }

  [[nodiscard]] Value cleared(Value x) const {
    if (length_of(x) == x.dim(1)) return x;
    Shape column(x.rank() - 1, 1);
    column[0] = x.dim(1);
    const Value rows = nn::range(x.graph(), x.dim(1));
    return x * reshape(less(rows, x.graph().scalar(static_cast<float>(length_of(x)))), column);
  }

  // The filter is [outputs, taps, channels], and its first tap lies `before` rows back.
  static Value apply_filter(Value x, Value filter, int64_t before) {
    std::vector<int64_t> taps(filter.dim(1));
    std::iota(taps.begin(), taps.end(), -before);
    return convolve(reshape(x, {x.dim(0), element_count(x.shape()) / x.dim(0) / filter.dim(2), filter.dim(2)}),
                    reshape(filter, {filter.dim(0), filter.dim(1) * filter.dim(2)}), taps);
  }

  [[nodiscard]] Value filter_of(Value x, const Weights& w, int64_t outputs, int64_t size) const {
    return pad(permute(w.weight({outputs, inputs_of(x), size}), {0, 2, 1}), 2, 0, channels_of(x) - inputs_of(x));
  }

  [[nodiscard]] Value conv(Value x, const Weights& w, int64_t outputs, int64_t size) const {
    const Value product = apply_filter(x, filter_of(x, w, outputs, size), size / 2);
    return product + w.bias(outputs);
  }

  // Three taps with a stride of 2 are two taps over pairs of rows.
  [[nodiscard]] Value downsample(Value x, const Weights& w) const {
    const int64_t width = channels_of(x);
    const Value filter = pad(filter_of(x, w, width, 3), 1, 1, 0);
    return cleared(apply_filter(x, reshape(filter, {width, 2, 2 * width}), 1) + w.bias(width));
  }

  // A transposed convolution of four taps with a stride of 2 makes a pair of rows from each three.
  [[nodiscard]] Value upsample(Value x, const Weights& w) const {
    const int64_t width = channels_of(x);
    const Value taps = pad(permute(w.weight({width, width, 4}), {2, 1, 0}), 0, 1, 1);
    const auto pair = [&](int64_t i) { return reshape(slice(taps, 0, 2 * i, 2 * i + 2), {2 * width, 1, width}); };
    const Value pairs = apply_filter(x, concat({pair(2), pair(1), pair(0)}, 1), 1) + tile(w.bias(width), 2 * width);
    return reshape(cleared(pairs), {x.dim(0), 2 * x.dim(1), width});
  }

  // Each group's mean, or mean square: [batch, 1, groups, 1]. A group spans all rows. So the convolution sums runs of
  // its channels, and whatever reads the mean adds up those few sums, which leaves the statistics no step of their own.
  [[nodiscard]] Value group_mean(Reduction reduction, Value x, int64_t groups) const {
    constexpr int64_t kRun = 64;
    const int64_t width = x.dim(2) / groups;
    const int64_t runs = width % kRun == 0 && width <= 4 * kRun ? width / kRun : 1;
    const Value sums = reshape(reduce(reduction, x, width / runs), {x.dim(0), x.dim(1), groups, runs});
    const Value by_run = permute(slice(sums, 1, 0, length_of(x)), {0, 3, 2, 1});
    const auto of_run = [&](int64_t i) { return by_row({.op = Op::row_sum}, slice(by_run, 1, i, i + 1), 1); };
    Value total = of_run(0);
    for (int64_t i = 1; i < runs; ++i) total = total + of_run(i);
    return total * (1 / static_cast<float>(length_of(x) * width));
  }

  [[nodiscard]] Value conv_norm_mish(Value x, const Weights& w, int64_t width, int64_t groups) const {
    constexpr float kEpsilon = 1e-5F;
    x = conv(x, w / "block.0", width, c_.kernel);
    const Value mean = group_mean(Reduction::sum, x, groups);
    const Value variance = maximum(group_mean(Reduction::sum_squares, x, groups) - mean * mean, 0);
    x = (reshape(x, {x.dim(0), x.dim(1), groups, width / groups}) - mean) * rsqrt(variance + kEpsilon);
    const Shape by_group{groups, width / groups};
    return mish(x * reshape((w / "block.1").weight({width}), by_group) +
                reshape((w / "block.1").bias(width), by_group));
  }

  [[nodiscard]] Value block(Value x, const Weights& w, int64_t width) const {
    const int64_t parts = c_.film_scales ? 2 : 1;
    const Value film = reshape(nn::linear(conditions_, w / "cond_encoder.1", parts * width),
                               {x.dim(0), conditions_.dim(1), parts * c_.groups, width / c_.groups});
    const auto part = [&](int64_t i) {
      return slice(slice(film, 1, step_, step_ + 1), 2, i * c_.groups, (i + 1) * c_.groups);
    };
    Value skip = inputs_of(x) == width ? x : conv(x, w / "residual_conv", width, 1);
    if (channels_of(skip) > width) skip = slice(skip, 2, 0, width);
    Value h = conv_norm_mish(x, w / "conv1", width, c_.groups);
    h = cleared(c_.film_scales ? h * part(0) + part(1) : h + part(0));
    h = conv_norm_mish(h, w / "conv2", width, c_.groups);
    return cleared(h + reshape(skip, h.shape()));
  }

  Value sample_;
  int64_t action_width_;
  Value conditions_;
  int64_t step_;
  const UnetConfig& c_;
};

}  // namespace

int64_t UnetConfig::margin(int64_t batch) const {
  return batch == 1 ? 0 : std::max<int64_t>(kernel / 2, 1) << (widths.size() - 1);
}

Value unet_conditions(Value observed, const std::vector<int64_t>& timesteps, const Weights& w, const UnetConfig& c) {
  Graph& graph = observed.graph();
  Value times = timestep_waves(graph, timesteps, c.time_width);
  times = mish(nn::linear(times, w / "diffusion_step_encoder.1", 4 * c.time_width));
  times = nn::linear(times, w / "diffusion_step_encoder.3", c.time_width);
  const Shape each{observed.dim(0), times.dim(0), 1};
  const Value zeros = reshape(nn::range(graph, element_count(each)) * 0, each);  // To broadcast with.
  return concat({mish(times + zeros), mish(observed + zeros)}, 2);
}

Value unet(Value x, int64_t action_width, Value conditions, int64_t step, const Weights& w, const UnetConfig& c) {
  return Unet(x, action_width, conditions, step, c).run(w);
}

}  // namespace tachy::diffusion
