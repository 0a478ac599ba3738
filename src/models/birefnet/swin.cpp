// Tokens stay in their images' order. Padding, shifting and cutting into windows are one lookup by a table, which is
// part of the step of the norm that follows it; and so is the way back.
#include "models/birefnet/swin.h"

#include <fmt/core.h>

#include <cmath>

#include "nn/layers.h"
#include "nn/transformer/attention.h"

namespace tachy::birefnet {
namespace {

constexpr int64_t kPatch = 4;
constexpr float kLayerNormEpsilon = 1e-5F;
constexpr int32_t kPadding = -1;

// One image's tokens.
struct Grid {
  int64_t first, height, width;

  [[nodiscard]] int64_t end() const { return first + height * width; }
  [[nodiscard]] int32_t token(int64_t y, int64_t x) const {
    return y < height && x < width ? static_cast<int32_t>(first + y * width + x) : kPadding;
  }
};

Value token_table(Graph& graph, const std::string& name, std::vector<int32_t> tokens, int64_t columns) {
  const Shape shape{std::ssize(tokens) / columns, columns};
  return graph.tensor(name, HostTensor::from(DType::i32, shape, std::move(tokens)));
}

Value is_token(Value table) {
  return less(table.graph().scalar(kPadding), reshape(table, {table.dim(0), table.dim(1), 1}));
}

// The windows of a layer. Only the last row and column of shifted ones need a mask, so those are a group of their own,
// and the others share one bias.
struct Windows {
  struct Group {
    Value tokens;               // i32 [windows, window²].
    std::optional<Value> mask;  // [windows, 1, window², window²].
  };
  std::vector<Group> groups;
  Value places;  // i32 [tokens]: each one's row among all the windows.
};

Windows cut_windows(Graph& graph, const std::vector<Grid>& grids, int64_t shift, const SwinConfig& c) {
  const int64_t area = c.window * c.window;
  std::array<std::vector<int32_t>, 2> tokens;  // Of the windows without a mask, and with one.
  std::vector<float> regions;
  for (const Grid& grid : grids) {
    const int64_t height = round_up(grid.height, c.window);
    const int64_t width = round_up(grid.width, c.window);
    for (int64_t i = 0; i < height * width; ++i) {
      const int64_t top = i / area / (width / c.window) * c.window + shift;
      const int64_t left = i / area % (width / c.window) * c.window + shift;
      const int64_t y = top + i % area / c.window;
      const int64_t x = left + i % c.window;
      const bool wraps = top + c.window > height || left + c.window > width;
      tokens.at(wraps ? 1 : 0).push_back(grid.token(y % height, x % width));
      if (wraps) regions.push_back((y < height ? 0.0F : 2.0F) + (x < width ? 0.0F : 1.0F));
    }
  }
  const std::string name = fmt::format("windows of {} tokens, shifted by {}: ", grids.back().end(), shift);
  Windows windows;
  if (!tokens[0].empty()) windows.groups.push_back({token_table(graph, name + "whole", tokens[0], area)});
  if (!tokens[1].empty()) {
    const Shape shape{std::ssize(regions) / area, 1, area, 1};
    const Value region = graph.tensor(name + "regions", HostTensor::from(DType::f32, shape, std::move(regions)));
    const Value apart = region - permute(region, {0, 1, 3, 2});
    const Value hidden = log(less(apart * apart, graph.scalar(1)));
    windows.groups.push_back({token_table(graph, name + "wrapped", tokens[1], area),
                              c.other_region ? maximum(hidden, *c.other_region) : hidden});
  }
  std::vector<int32_t> places(grids.back().end());
  int32_t place = 0;
  for (const std::vector<int32_t>& group : tokens) {
    for (const int32_t token : group) {
      if (token != kPadding) places[token] = place;
      ++place;
    }
  }
  windows.places = graph.tensor(name + "places", HostTensor::from(DType::i32, {grids.back().end()}, std::move(places)));
  return windows;
}

// Padding is zeros after the norm, and is attended.
Value attend(Value x, const nn::Weights& w, const Windows& windows, int64_t heads, int64_t window) {
  const Graph::Scope scope(x.graph(), "attention");
  const int64_t width = x.dim(1);
  const int64_t head_dim = width / heads;
  const Value weight = (w / "attn.qkv").weight({3 * width, width});
  const Value bias = (w / "attn.qkv").bias(3 * width);
  const Value table = w.parameter("attn.relative_position_bias_table", {(2 * window - 1) * (2 * window - 1), heads});
  const Value by_offset = nn::window_bias(table, window);
  std::vector<Value> mixed;
  for (const auto& [tokens, mask] : windows.groups) {
    const Value h = nn::layer_norm(choose(x, tokens), w / "norm1", kLayerNormEpsilon) * is_token(tokens);
    std::array<Value, 3> qkv;
    for (int64_t i = 0; i < 3; ++i) {
      qkv.at(i) = matmul(h, slice(weight, 0, i * width, (i + 1) * width)) + slice(bias, 0, i * width, (i + 1) * width);
    }
    const Scores scores{.scale = 1 / std::sqrt(static_cast<float>(head_dim)),
                        .bias = mask ? by_offset + *mask : by_offset};
    mixed.push_back(attention(qkv[0], {qkv[1], qkv[2]}, head_dim, scores));
  }
  const Value out = nn::linear(mixed.size() == 1 ? mixed[0] : concat(mixed, 0), w / "attn.proj", width);
  return choose(reshape(out, {row_count(out.shape()), width}), windows.places);
}

Value feed_forward(Value x, const nn::Weights& w) {
  const Graph::Scope scope(x.graph(), "mlp");
  const Value h = nn::linear(nn::layer_norm(x, w / "norm2", kLayerNormEpsilon), w / "mlp.fc1", 4 * x.dim(1));
  return x + nn::linear(gelu_erf(h), w / "mlp.fc2", x.dim(1));
}

// Each 2×2 tokens, column by column, become one. The grids are halved, rounding up.
Value merge_patches(Value x, const nn::Weights& w, std::vector<Grid>& grids) {
  std::vector<int32_t> tokens;
  for (Grid& grid : grids) {
    const Grid half{std::ssize(tokens) / 4, ceil_div(grid.height, 2), ceil_div(grid.width, 2)};
    for (int64_t i = 0; i < 4 * half.height * half.width; ++i) {
      tokens.push_back(grid.token(i / 4 / half.width * 2 + i % 2, i / 4 % half.width * 2 + i / 2 % 2));
    }
    grid = half;
  }
  const Value table = token_table(x.graph(), fmt::format("squares of {} tokens", x.dim(0)), std::move(tokens), 4);
  const Value squares = reshape(choose(x, table) * is_token(table), {table.dim(0), 4 * x.dim(1)});
  return nn::project(nn::layer_norm(squares, w / "norm", kLayerNormEpsilon), w / "reduction", 2 * x.dim(1));
}

Value embed(const std::vector<Value>& images, const nn::Weights& w, int64_t width) {
  constexpr int64_t kInputs = 3 * kPatch * kPatch;
  const Value filter =
      reshape(permute((w / "proj").weight({width, 3, kPatch, kPatch}), {0, 2, 3, 1}), {width, kInputs});
  std::vector<Value> tokens;
  for (const Value image : images) {
    const Value rows = reshape(image, {image.dim(0) / kPatch, kPatch, image.dim(1) / kPatch, 3 * kPatch});
    const Value patches = reshape(permute(rows, {0, 2, 1, 3}), {rows.dim(0) * rows.dim(2), kInputs});
    tokens.push_back(convolve(patches, filter, {0}) + (w / "proj").bias(width));
  }
  return nn::layer_norm(concat(tokens, 0), w / "norm", kLayerNormEpsilon);
}

}  // namespace

std::array<std::vector<Value>, kStages> swin(const std::vector<Value>& images, const nn::Weights& w,
                                             const SwinConfig& c) {
  Graph& graph = images.front().graph();
  std::vector<Grid> grids;
  grids.reserve(images.size());
  for (const Value image : images) {
    grids.push_back({grids.empty() ? 0 : grids.back().end(), image.dim(0) / kPatch, image.dim(1) / kPatch});
  }
  Value x = embed(images, w / "patch_embed", c.width);
  std::array<std::vector<Value>, kStages> features;
  for (int64_t stage = 0; stage < kStages; ++stage) {
    if (stage > 0) x = merge_patches(x, w / "layers" / (stage - 1) / "downsample", grids);
    const std::array windows{cut_windows(graph, grids, 0, c), cut_windows(graph, grids, c.window / 2, c)};
    for (int64_t i = 0; i < c.depths.at(stage); ++i) {
      const nn::Weights block = w / "layers" / stage / "blocks" / i;
      x = feed_forward(x + attend(x, block, windows.at(i % 2), c.heads.at(stage), c.window), block);
    }
    const Value normed = nn::layer_norm(x, w / fmt::format("norm{}", stage), kLayerNormEpsilon);
    for (const Grid& grid : grids) {
      features.at(stage).push_back(
          reshape(slice(normed, 0, grid.first, grid.end()), {grid.height, grid.width, x.dim(1)}));
    }
  }
  return features;
}

}  // namespace tachy::birefnet
