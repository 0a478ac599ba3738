#include "models/groot/qwen.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "nn/layers.h"
#include "nn/spatial/resampling.h"
#include "nn/transformer/decoder.h"

namespace tachy::groot {
namespace {

using nn::Weights;

constexpr float kVisionEpsilon = 1e-6F;
constexpr float kVisionTheta = 10'000;

// An image's size in tokens.
struct Grid {
  int64_t down = 0;
  int64_t across = 0;
};

// A table of whole numbers, named by its contents.
Value integers(Graph& graph, const Shape& shape, std::vector<int32_t> values) {
  const std::string name = fmt::format("integers {} {}", to_string(shape), fmt::join(values, " "));
  return graph.tensor(name, HostTensor::from(DType::i32, shape, std::move(values)));
}

// From [rows of patches, columns of patches, width] to rows in which each token's patches lie together.
Value by_token(Value x, Grid grid) {
  const Value squares = reshape(x, {grid.down, kMerge, grid.across, kMerge, x.dim(-1)});
  return reshape(permute(squares, {0, 2, 1, 3, 4}), {1, x.dim(0) * x.dim(1), x.dim(-1)});
}

// The filters span two frames of a video, and an image is both of them.
Value embed_patches(Value images, Grid grid, const Weights& w, const Backbone& c) {
  const int64_t width = c.vision.width();
  const int64_t inputs = 3 * c.patch * c.patch;
  const Value squares = reshape(images, {images.dim(0), 3, grid.down, kMerge, c.patch, grid.across, kMerge, c.patch});
  const Value patches = reshape(permute(squares, {0, 2, 5, 3, 6, 1, 4, 7}),
                                {images.dim(0), grid.down * grid.across * kMerge * kMerge, inputs});
  const Value filters =
      reshape((w / "patch_embed.proj").weight({width, 3, 2, c.patch, c.patch}), {width, 3, 2, c.patch * c.patch});
  const Value both = reshape(slice(filters, 2, 0, 1) + slice(filters, 2, 1, 2), {width, inputs});
  const Value table = (w / "pos_embed").weight({c.table_side * c.table_side, width});
  const Value places = nn::interpolate(reshape(table, {c.table_side, c.table_side, width}), kMerge * grid.down,
                                       kMerge * grid.across, nn::Interpolation::bilinear_aligned_corners);
  const Value offsets = by_token(places, grid) + (w / "patch_embed.proj").bias(width);
  return matmul(patches, both) + offsets;
}

nn::Rotary patch_rotary(Graph& graph, Grid grid, int64_t head_dim) {
  std::vector<int32_t> places;
  for (int32_t row = 0; row < kMerge * grid.down; ++row) {
    for (int32_t column = 0; column < kMerge * grid.across; ++column) places.insert(places.end(), {row, column});
  }
  const Value positions = by_token(integers(graph, {kMerge * grid.down, kMerge * grid.across, 2}, places), grid);
  return nn::Rotary::by_axis(positions, {head_dim / 2, head_dim / 2}, kVisionTheta);
}

Value vision_layer(Value x, const Weights& w, const Backbone& c, const nn::Rotary& rotary) {
  const int64_t width = x.dim(-1);
  Value h = nn::layer_norm(x, w / "norm1", kVisionEpsilon);
  const Value queries = rotary.linear(h, w / "attn.q", c.vision.heads);
  const Value keys = rotary.linear(h, w / "attn.k", c.vision.heads);
  const Value values = nn::linear(h, w / "attn.v", width);
  x = x + nn::linear(attention(queries, {{keys, values}}, c.vision.head_dim), w / "attn.proj", width);
  h = nn::layer_norm(x, w / "norm2", kVisionEpsilon);
  return x + nn::linear(gelu_tanh(nn::linear(h, w / "mlp.linear_fc1", c.vision_hidden)), w / "mlp.linear_fc2", width);
}

// Each token's patches side by side: [tokens of all images, 4 * width].
Value merged(Value x) { return reshape(x, {row_count(x.shape()) / (kMerge * kMerge), kMerge * kMerge * x.dim(-1)}); }

Value to_text_width(Value h, const Weights& w, const Backbone& c) {
  return nn::linear(gelu_erf(nn::linear(h, w / "linear_fc1", h.dim(-1))), w / "linear_fc2", c.width);
}

// All are [tokens of all images, width].
struct Seen {
  Value tokens;
  std::vector<Value> deepstack;
};

Seen encode_images(Value images, Grid grid, const Weights& w, const Backbone& c) {
  const Graph::Scope scope(images.graph(), "vision");
  const nn::Rotary rotary = patch_rotary(images.graph(), grid, c.vision.head_dim);
  Value x = embed_patches(images, grid, w, c);
  Seen seen;
  for (int64_t i = 0; i < c.vision.depth; ++i) {
    x = vision_layer(x, w / "blocks" / i, c, rotary);
    const auto listed = std::ranges::find(c.deepstack, i);
    if (listed == c.deepstack.end()) continue;
    const Weights merger = w / "deepstack_merger_list" / (listed - c.deepstack.begin());
    seen.deepstack.push_back(to_text_width(nn::layer_norm(merged(x), merger / "norm", kVisionEpsilon), merger, c));
  }
  seen.tokens = to_text_width(merged(nn::layer_norm(x, w / "merger.norm", kVisionEpsilon)), w / "merger", c);
  return seen;
}

// Where the images stand among the text. Sources number all the batch's image tokens, and then all its text's.
struct Layout {
  std::vector<int32_t> sources;    // Of each row of the batch's sequences.
  std::vector<int32_t> is_image;   // Likewise.
  std::vector<int32_t> positions;  // Likewise, in threes: time, and an image's row and column.
  std::vector<int32_t> image_rows;
  std::vector<int32_t> text_rows;

  Layout(Grid grid, const Bounds& bounds) {
    const int64_t each = grid.down * grid.across;
    for (int64_t request = 0; request < bounds.batch; ++request) {
      int64_t position = 0;
      for (int64_t token = 0; token < bounds.tokens; ++token) {
        add(bounds.batch * bounds.frames * each + request * bounds.tokens + token, false,
            {position, position, position});
        ++position;
        const int64_t marker = token - bounds.opening;
        if (marker < 0 || marker % 2 == 1 || marker / 2 >= std::ssize(bounds.shown)) continue;
        const int64_t first = (request * bounds.frames + bounds.shown[marker / 2]) * each;
        for (int64_t i = 0; i < each; ++i) {
          add(first + i, true, {position, position + i / grid.across, position + i % grid.across});
        }
        position += std::max(grid.down, grid.across);
      }
    }
  }

 private:
  void add(int64_t source, bool image, const std::array<int64_t, 3>& position) {
    (image ? image_rows : text_rows).push_back(static_cast<int32_t>(sources.size()));
    sources.push_back(static_cast<int32_t>(source));
    is_image.push_back(image ? 1 : 0);
    positions.insert(positions.end(), position.begin(), position.end());
  }
};

// The axes take the pairs in turn, and time takes those that are left.
nn::Rotary text_rotary(Value positions, const Backbone& c) {
  std::vector<int64_t> axes(c.text.head_dim / 2);
  for (int64_t pair = 0; pair < std::ssize(axes); ++pair) {
    if (pair % 3 > 0 && pair / 3 < c.spatial_pairs.at(pair % 3 - 1)) axes[pair] = pair % 3;
  }
  return {positions, nn::rotary_frequencies(c.text.head_dim, c.theta), axes};
}

}  // namespace

// The padding comes last and attention is causal, so no true token sees it.
Features encode_prompt(Value images, Value tokens, Value start, const Weights& w, const Backbone& c,
                       const Bounds& bounds) {
  Graph& graph = images.graph();
  const Grid grid{images.dim(-2) / (kMerge * c.patch), images.dim(-1) / (kMerge * c.patch)};
  const Seen seen = encode_images(images, grid, w / "visual", c);

  const Graph::Scope scope(graph, "language");
  const Layout layout(grid, bounds);
  const int64_t rows = std::ssize(layout.sources) / bounds.batch;
  const Value sources = integers(graph, {bounds.batch, rows}, layout.sources);
  const Value is_image = integers(graph, {bounds.batch, rows, 1}, layout.is_image);
  const nn::Rotary rotary = text_rotary(integers(graph, {bounds.batch, rows, 3}, layout.positions), c);
  const nn::DecoderLayer qwen{.heads = c.text.heads,
                              .kv_heads = c.kv_heads,
                              .hidden = c.hidden,
                              .activation = Fn::silu,
                              .epsilon = c.epsilon,
                              .names = {.query_norm = "self_attn.q_norm", .key_norm = "self_attn.k_norm"}};
  const auto attend = [&](Value queries, const std::optional<KeyValues>& own, Value) {
    const auto scale = static_cast<float>(1 / std::sqrt(c.text.head_dim));
    return causal_attention(queries, {*own}, start, rows, c.text.head_dim, scale);
  };

  const Value table = (w / "language_model.embed_tokens").weight({c.vocabulary, c.width});
  const Value text = gather(table, reshape(tokens, {bounds.batch * bounds.tokens}));
  Value x = gather(concat({seen.tokens, text}, 0), sources);
  for (int64_t i = 0; i < c.text.depth; ++i) {
    if (i > 0 && i <= std::ssize(seen.deepstack)) x = x + choose(seen.deepstack[i - 1], sources) * is_image;
    x = nn::decoder_layer(x, w / "language_model.layers" / i, qwen, rotary, attend);
  }
  const auto only = [&](const std::vector<int32_t>& wanted) {
    const Value indices = integers(graph, {bounds.batch, std::ssize(wanted) / bounds.batch}, wanted);
    return gather(reshape(x, {bounds.batch * rows, c.width}), indices);
  };
  return {only(layout.image_rows), only(layout.text_rows)};
}

}  // namespace tachy::groot
