#include "models/esrgan/esrgan.h"

#include <fmt/core.h>

#include "nn/activations.h"
#include "nn/spatial/convolution.h"
#include "nn/spatial/resampling.h"

namespace tachy::esrgan {
namespace {

constexpr int64_t kGrowth = 32;
constexpr size_t kMostDoublings = 4;
constexpr float kSlope = 0.2F;
constexpr float kResidual = 0.2F;
constexpr nn::Margin kMargin{.columns = 1};

Value conv3x3(Value x, const nn::Weights& w, int64_t width) {
  return nn::convolution(x, w, width, {3, 3}, {.padding = {1}, .margin = kMargin});
}

std::string dense_name(const Config& c, int64_t block, int64_t part, int64_t convolution) {
  return fmt::format(fmt::runtime(c.dense), block, part, convolution);
}

// Each convolution sees the input and the results of all before it.
Value dense_block(Value x, const nn::Weights& w, const Config& c, int64_t block, int64_t part) {
  std::vector<Value> features{x};
  const auto next = [&](int64_t width) {
    return conv3x3(concat(features, -1), w / dense_name(c, block, part, std::ssize(features)), width);
  };
  while (features.size() < 5) features.push_back(nn::leaky_relu(next(kGrowth), kSlope));
  return next(c.width) * kResidual + x;
}

}  // namespace

// Real-ESRGAN and BSRGAN name the convolutions, and the first ESRGAN numbers them with the layers between.
std::optional<Config> find_config(const Checkpoint& weights) {
  const auto has = [&](const std::string& name) { return weights.tensors().contains(name + ".weight"); };
  const bool is_numbered = has("model.0");
  const bool is_bsrgan = has("trunk_conv");
  Config c{.depth = 0, .doublings = {}};
  if (is_numbered) c.dense = "model.1.sub.{}.RDB{}.conv{}.0";
  if (is_bsrgan) c.dense = "RRDB_trunk.{}.RDB{}.conv{}";
  while (has(dense_name(c, c.depth, 1, 1))) ++c.depth;
  if (c.depth == 0) return std::nullopt;
  for (size_t i = 1; i <= kMostDoublings; ++i) {
    const std::string name =
        is_numbered ? fmt::format("model.{}", 3 * i) : fmt::format("{}{}", is_bsrgan ? "upconv" : "conv_up", i);
    if (!has(name)) break;
    c.doublings.push_back(name);
  }
  if (is_bsrgan) std::tie(c.trunk, c.large) = std::pair("trunk_conv", "HRconv");
  if (is_numbered) {
    c.first = "model.0";
    c.trunk = fmt::format("model.1.sub.{}", c.depth);
    c.large = fmt::format("model.{}", 3 * c.doublings.size() + 2);
    c.last = fmt::format("model.{}", 3 * c.doublings.size() + 4);
  }
  const Shape& first = weights.tensor(c.first + ".weight").shape;
  if (first.size() != 4 || first[0] == 0) return std::nullopt;
  c.width = first[0];
  c.unshuffle = first[1] == 48 ? 4 : first[1] == 12 ? 2 : 1;
  return c.scale() > 0 ? std::optional(c) : std::nullopt;
}

Value upscale(Value image, nn::WeightSource& weights, const Config& config) {
  const nn::Weights w(image.graph(), weights);
  const Value first =
      conv3x3(nn::add_margin(nn::pixel_unshuffle(image, config.unshuffle), kMargin), w / config.first, config.width);
  Value x = first;
  for (int64_t block = 0; block < config.depth; ++block) {
    Value inner = x;
    for (const int64_t part : {1, 2, 3}) inner = dense_block(inner, w, config, block, part);
    x = inner * kResidual + x;
  }
  x = first + conv3x3(x, w / config.trunk, config.width);
  for (const std::string& name : config.doublings) {
    x = nn::leaky_relu(nn::upsampled_convolution(x, w / name, config.width), kSlope);
  }
  x = nn::leaky_relu(conv3x3(x, w / config.large, config.width), kSlope);
  return nn::drop_margin(conv3x3(x, w / config.last, 3), kMargin);
}

}  // namespace tachy::esrgan
