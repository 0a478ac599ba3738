#include "nn/transformer/qwen3_vl.h"

#include <algorithm>
#include <cmath>

#include "nn/integers.h"
#include "nn/layers.h"
#include "nn/spatial/resampling.h"
#include "nn/transformer/qwen3.h"

namespace tachy::nn {
namespace {

constexpr float kVisionEpsilon = 1e-6F;
constexpr float kVisionTheta = 10'000;

// An image's size in tokens.
struct TokenGrid {
  int64_t down = 0;
  int64_t across = 0;
};

// From [rows of patches, columns of patches, width] to rows in which each token's patches lie together.
Value patches_by_token(Value x, TokenGrid grid) {
  const Value squares = reshape(x, {grid.down, kQwenMerge, grid.across, kQwenMerge, x.dim(-1)});
  return reshape(permute(squares, {0, 2, 1, 3, 4}), {1, x.dim(0) * x.dim(1), x.dim(-1)});
}

// The filters span two frames of a video, and an image is both of them.
Value embed_still_patches(Value images, TokenGrid grid, const Weights& w, const Qwen3VlConfig& c) {
  const int64_t width = c.vision.width();
  const int64_t inputs = 3 * c.patch * c.patch;
  const Value squares =
      reshape(images, {images.dim(0), 3, grid.down, kQwenMerge, c.patch, grid.across, kQwenMerge, c.patch});
  const Value patches = reshape(permute(squares, {0, 2, 5, 3, 6, 1, 4, 7}),
                                {images.dim(0), grid.down * grid.across * kQwenMerge * kQwenMerge, inputs});
  const Value filters =
      reshape((w / "patch_embed.proj").weight({width, 3, 2, c.patch, c.patch}), {width, 3, 2, c.patch * c.patch});
  const Value both = reshape(slice(filters, 2, 0, 1) + slice(filters, 2, 1, 2), {width, inputs});
  const Value table = (w / "pos_embed").weight({c.table_side * c.table_side, width});
  const Value places = interpolate(reshape(table, {c.table_side, c.table_side, width}), kQwenMerge * grid.down,
                                   kQwenMerge * grid.across, Interpolation::bilinear_aligned_corners);
  const Value offsets = patches_by_token(places, grid) + (w / "patch_embed.proj").bias(width);
  return matmul(patches, both) + offsets;
}

Rotary patch_rotary(Graph& graph, TokenGrid grid, int64_t head_dim) {
  std::vector<int32_t> places;
  for (int32_t row = 0; row < kQwenMerge * grid.down; ++row) {
    for (int32_t column = 0; column < kQwenMerge * grid.across; ++column) places.insert(places.end(), {row, column});
  }
  const Value positions =
      patches_by_token(integers(graph, {kQwenMerge * grid.down, kQwenMerge * grid.across, 2}, places), grid);
  return Rotary::by_axis(positions, {head_dim / 2, head_dim / 2}, kVisionTheta);
}

Value vision_layer(Value x, const Weights& w, const Qwen3VlConfig& c, const Rotary& rotary) {
  const int64_t width = x.dim(-1);
  Value h = layer_norm(x, w / "norm1", kVisionEpsilon);
  const Value queries = rotary.linear(h, w / "attn.q", c.vision.heads);
  const Value keys = rotary.linear(h, w / "attn.k", c.vision.heads);
  const Value values = linear(h, w / "attn.v", width);
  x = x + linear(attention(queries, {{keys, values}}, c.vision.head_dim), w / "attn.proj", width);
  h = layer_norm(x, w / "norm2", kVisionEpsilon);
  return x + linear(gelu_tanh(linear(h, w / "mlp.linear_fc1", c.vision_hidden)), w / "mlp.linear_fc2", width);
}

// Each token's patches side by side: [tokens of all images, 4 * width].
Value merged(Value x) {
  return reshape(x, {row_count(x.shape()) / (kQwenMerge * kQwenMerge), kQwenMerge * kQwenMerge * x.dim(-1)});
}

Value to_text_width(Value h, const Weights& w, const Qwen3VlConfig& c) {
  return linear(gelu_erf(linear(h, w / "linear_fc1", h.dim(-1))), w / "linear_fc2", c.width);
}

// The axes take the pairs in turn, and time takes those that are left.
Rotary text_rotary(Value positions, const Qwen3VlConfig& c) {
  std::vector<int64_t> axes(c.text.head_dim / 2);
  for (int64_t pair = 0; pair < std::ssize(axes); ++pair) {
    if (pair % 3 > 0 && pair / 3 < c.spatial_pairs.at(pair % 3 - 1)) axes[pair] = pair % 3;
  }
  return {positions, rotary_frequencies(c.text.head_dim, c.theta), axes};
}

}  // namespace

Qwen3VlImages qwen3_vl_images(Value images, const Weights& model, const Qwen3VlConfig& c) {
  const Graph::Scope scope(images.graph(), "vision");
  const Weights w = model / "visual";
  const TokenGrid grid{images.dim(-2) / (kQwenMerge * c.patch), images.dim(-1) / (kQwenMerge * c.patch)};
  const Rotary rotary = patch_rotary(images.graph(), grid, c.vision.head_dim);
  Value x = embed_still_patches(images, grid, w, c);
  Qwen3VlImages seen;
  for (int64_t i = 0; i < c.vision.depth; ++i) {
    x = vision_layer(x, w / "blocks" / i, c, rotary);
    const auto listed = std::ranges::find(c.deepstack, i);
    if (listed == c.deepstack.end()) continue;
    const Weights merger = w / "deepstack_merger_list" / (listed - c.deepstack.begin());
    seen.deepstack.push_back(to_text_width(layer_norm(merged(x), merger / "norm", kVisionEpsilon), merger, c));
  }
  seen.tokens = to_text_width(merged(layer_norm(x, w / "merger.norm", kVisionEpsilon)), w / "merger", c);
  return seen;
}

Value qwen3_vl_layers(const Qwen3VlRows& rows, const Deepstack& deepstack, const Weights& w, const Qwen3VlConfig& c) {
  const Rotary rotary = text_rotary(rows.positions, c);
  const Qwen3Config text{.heads = c.text.heads, .kv_heads = c.kv_heads, .hidden = c.hidden, .epsilon = c.epsilon};
  const auto attend = [&](Value queries, const std::optional<KeyValues>& own, Value) {
    const auto scale = static_cast<float>(1 / std::sqrt(c.text.head_dim));
    return causal_attention(queries, {*own}, rows.start, queries.dim(1), c.text.head_dim, scale);
  };
  Value x = rows.embeddings;
  for (int64_t i = 0; i < c.text.depth; ++i) {
    if (i > 0 && i <= std::ssize(deepstack.features)) {
      x = x + choose(deepstack.features[i - 1], deepstack.sources) * deepstack.is_image;
    }
    x = decoder_layer(x, w / "language_model.layers" / i, text.layer(), rotary, attend);
  }
  return x;
}

}  // namespace tachy::nn
