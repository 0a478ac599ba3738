#include "models/diffusion/diffusion.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "nn/activations.h"
#include "nn/axes.h"
#include "nn/layers.h"

namespace tachy::diffusion {
namespace {

using nn::Weights;

// As torch's bilinear `interpolate` with antialiasing: a triangle that widens as the image shrinks.
Value rescale_axis(Value images, int64_t axis, int64_t size) {
  const int64_t from = images.dim(axis);
  if (from == size) return images;
  const double ratio = static_cast<double>(from) / size;
  const double reach = std::max(ratio, 1.0);
  const auto taps = static_cast<int64_t>(std::ceil(2 * reach));
  std::vector<int32_t> sources;
  std::vector<float> shares;
  for (int64_t i = 0; i < size; ++i) {
    const double centre = (i + 0.5) * ratio - 0.5;
    const auto first = std::max<int64_t>(static_cast<int64_t>(std::floor(centre - reach)) + 1, 0);
    for (int64_t at = first; at < first + taps; ++at) {
      sources.push_back(static_cast<int32_t>(at));
      shares.push_back(at < from ? static_cast<float>(std::max(1 - std::abs(at - centre) / reach, 0.0)) : 0);
    }
  }
  Graph& graph = images.graph();
  const std::string name = fmt::format("rescale {} to {}", from, size);
  const Value indices = graph.tensor(name, HostTensor::from(DType::i32, {size, taps}, std::move(sources)));
  const Value weights =
      graph.tensor(name + " weights", HostTensor::from(DType::f32, {size, taps, 1}, std::move(shares)));
  return nn::along(images, axis,
                   [&](Value lines) { return nn::sum(choose(lines, indices) * (weights / nn::sum(weights, 1)), 1); });
}

Value resize_and_crop(Value images, const Config& c) {
  for (const int64_t axis : {1, 2}) {
    if (c.resize) images = rescale_axis(images, axis, c.resize->at(axis - 1));
    if (!c.crop) continue;
    const int64_t size = c.crop->at(axis - 1);
    const int64_t first = std::lrint((images.dim(axis) - size) / 2.0);  // Ties go to even, as in Python.
    images = slice(images, axis, first, first + size);
  }
  return images;
}

// A softmax over each of some feature maps gives a keypoint's expected place: [images, 2 * keypoints].
Value encode_images(Value images, const Weights& w, const Config& c) {
  const int64_t count = images.dim(0);
  const Value features = nn::resnet(images, w / "backbone", c.backbone, nn::Modules::numbered);
  const int64_t pixels = features.dim(1) * features.dim(2);
  const Value maps =
      nn::convolution(reshape(features, {count, pixels, features.dim(3)}), w / "pool.nets", c.keypoints, {1, 1});
  const Value heat = nn::softmax(permute(maps, {0, 2, 1}));
  const Value grid = permute((w / "pool").parameter("pos_grid", {pixels, 2}), {1, 0});
  const auto expected = [&](int64_t i) { return reduce(Reduction::sum, heat * slice(grid, 0, i, i + 1)); };
  const Value points = reshape(concat({expected(0), expected(1)}, 2), {count, 2 * c.keypoints});
  return maximum(nn::linear(points, w / "out", 2 * c.keypoints), 0);
}

// Tick after tick, the state, each camera's features and the environment's state: [batch, 1, width].
Value observe(const Inputs& in, const Weights& w, const Config& c) {
  const Graph::Scope scope(in.state.graph(), "vision");
  const int64_t batch = in.state.dim(0);
  const int64_t ticks = in.state.dim(1);
  std::vector parts{in.state};
  if (in.images) {
    const Value images = resize_and_crop(*in.images, c);
    const int64_t cameras = images.dim(0) / batch / ticks;
    const auto of_camera = [&](Value all, int64_t i, const Shape& shape) {
      return reshape(slice(reshape(all, {batch, cameras, element_count(shape) / batch}), 1, i, i + 1), shape);
    };
    const Shape features{batch, ticks, 2 * c.keypoints};
    const Shape frames{batch * ticks, images.dim(1), images.dim(2), 3};
    if (c.encoder_per_camera) {
      for (int64_t i = 0; i < cameras; ++i) {
        parts.push_back(reshape(encode_images(of_camera(images, i, frames), w / i, c), features));
      }
    } else {
      const Value all = encode_images(images, w, c);
      for (int64_t i = 0; i < cameras; ++i) parts.push_back(of_camera(all, i, features));
    }
  }
  if (in.environment) parts.push_back(*in.environment);
  const Value by_tick = concat(parts, 2);
  return reshape(by_tick, {batch, 1, ticks * by_tick.dim(2)});
}

// The start, and then what each step adds, one after another. Each has the U-Net's margin, and is padded to a width
// that suits a matmul.
Value scaled_draws(Value noise, const std::vector<DenoisingStep>& schedule, const UnetConfig& c) {
  const int64_t batch = noise.dim(0);
  const int64_t draws = noise.dim(1) / c.horizon;
  const int64_t width = noise.dim(2);
  std::vector<float> scales{1};
  for (int64_t i = 0; i + 1 < draws; ++i) scales.push_back(schedule[i].next_z);
  noise =
      reshape(noise, {batch, draws, c.horizon, width}) * reshape(nn::constant(noise.graph(), scales), {draws, 1, 1});
  noise = pad(pad(noise, 3, 0, round_up(width, 64) - width), 2, 0, c.margin(batch));
  return reshape(noise, {batch, draws * noise.dim(2), noise.dim(3)});
}

}  // namespace

Value sample(const Inputs& inputs, nn::WeightSource& weights, const Config& c, int64_t steps, int64_t chunk) {
  Graph& graph = inputs.state.graph();
  const Weights w = Weights(graph, weights) / "diffusion";
  const Value observed = observe(inputs, w / "rgb_encoder", c);

  const Graph::Scope scope(graph, "unet");
  const std::vector<DenoisingStep> schedule = denoising_steps(c.schedule, steps);
  std::vector<int64_t> timesteps(steps);
  std::ranges::transform(schedule, timesteps.begin(), &DenoisingStep::timestep);
  const Value conditions = unet_conditions(observed, timesteps, w / "unet", c.unet);

  const int64_t action_width = inputs.noise.dim(2);
  const Value noise = scaled_draws(inputs.noise, schedule, c.unet);
  const int64_t rows = c.unet.horizon + c.unet.margin(noise.dim(0));
  const auto draw = [&](int64_t i) { return slice(noise, 1, i * rows, (i + 1) * rows); };
  const auto number = [&](float value) { return nn::constant(graph, {value}); };

  Value x = draw(0);
  for (int64_t i = 0; i < steps; ++i) {
    const DenoisingStep& step = schedule[i];
    const Value y = unet(x, action_width, conditions, i, w / "unet", c.unet);
    Value clean = (y * number(step.clean_y) + x * number(step.clean_x)) / number(step.clean_divisor);
    if (c.schedule.clip) clean = nn::clamp(clean, -*c.schedule.clip, *c.schedule.clip);
    x = clean * number(step.next_clean) + x * number(step.next_x) + y * number(step.next_y);
    if (i + 1 < noise_draws(c.schedule, steps)) x = x + draw(i + 1);
  }
  const int64_t past = inputs.state.dim(1) - 1;  // The horizon starts at the oldest tick.
  return slice(slice(x, 1, past, past + chunk), 2, 0, action_width);
}

}  // namespace tachy::diffusion
