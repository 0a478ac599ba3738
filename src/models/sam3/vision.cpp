// The image encoder: a ViT whose layers mostly attend within windows, and a pyramid of its last layer's features.
#include <cmath>

#include "models/sam3/sam3.h"
#include "nn/layers.h"
#include "nn/transformer/rotary.h"

namespace tachy::sam3 {
namespace {

// Patches stay in the order of their windows through all layers, as [windows, window², width]. A layer that sees the
// whole image knows them by their positions alone, so nothing is ever regrouped. The last windows may have padding.
struct Windows {
  int64_t grid;
  int64_t side;

  int64_t across = ceil_div(grid, side);
  int64_t count = across * across;
  int64_t area = side * side;

  // [1, patches, columns], from a function of each patch's row and column in the image.
  template <class T, size_t kColumns>
  [[nodiscard]] Value table(Graph& graph, const std::string& name, DType dtype, const auto& of_patch) const {
    std::vector<T> values;
    for (int64_t i = 0; i < count * area; ++i) {
      const std::array<T, kColumns> row =
          of_patch(i / area / across * side + i % area / side, i / area % across * side + i % side);
      values.insert(values.end(), row.begin(), row.end());
    }
    return graph.tensor(name, HostTensor::from(dtype, {1, count * area, kColumns}, std::move(values)));
  }
};

Value embed(Value pixels, const Windows& windows, const nn::Weights& w, const Config& c) {
  Graph& graph = pixels.graph();
  const Backbone& b = c.backbone;
  const Shape shape{windows.count, windows.area, b.width};
  Value x = reshape(pixels, {b.side, 3 * b.side});
  if (const int64_t extra = windows.across * windows.side * b.patch - b.side; extra > 0) {
    x = pad(pad(cast(x, DType::f32), 0, 0, extra), 1, 0, 3 * extra);
  }
  x = permute(reshape(x, {windows.across, windows.side, b.patch, windows.across, windows.side, 3 * b.patch}),
              {0, 3, 1, 4, 2, 5});
  const auto by_colour = [&](const std::vector<float>& row) { return tile(nn::constant(graph, row), 3 * b.patch); };
  x = (x * c.preprocessing.factor - by_colour(c.preprocessing.mean)) / by_colour(c.preprocessing.deviation);
  const int64_t inputs = 3 * b.patch * b.patch;
  const Value filters = (w / "patch_embeddings.projection").weight({b.width, 3, b.patch, b.patch});
  x = matmul(reshape(x, {shape[0], shape[1], inputs}), reshape(permute(filters, {0, 2, 3, 1}), {b.width, inputs}));

  // The learned positions repeat over a larger image.
  const Value places =
      windows.table<int32_t, 1>(graph, "tiled positions", DType::i32, [&](int64_t row, int64_t column) {
        return std::array{static_cast<int32_t>(row % b.table_side * b.table_side + column % b.table_side)};
      });
  const Value learned = w.parameter("position_embeddings", {1, b.table_side * b.table_side, b.width});
  return x + gather(learned, reshape(places, {shape[0], shape[1]}));
}

// `inside` is 0 for padding, if there is any. Within a window that counts as zeros, and otherwise not at all.
Value vit_layer(Value x, Value positions, std::optional<Value> inside, bool is_global, const nn::Weights& w,
                const Backbone& b) {
  const int64_t head_dim = b.width / b.stack.heads;
  {
    const Graph::Scope scope(x.graph(), is_global ? "global" : "windows");
    const nn::Rotary rotary = nn::Rotary::by_axis(positions, {head_dim / 2, head_dim / 2}, b.theta);
    Scores scores{.scale = static_cast<float>(1 / std::sqrt(head_dim))};
    Value h = nn::layer_norm(x, w / "layer_norm1", b.epsilon);
    if (inside && is_global) scores.bias = log(reshape(*inside, {1, 1, 1, x.dim(1)}));
    if (inside && !is_global) h = h * reshape(*inside, {x.dim(0), x.dim(1), 1});
    const Value q = rotary.rotate(nn::linear(h, w / "attention.q_proj", b.width));
    const Value k = rotary.rotate(nn::linear(h, w / "attention.k_proj", b.width));
    h = attention(q, {k, nn::linear(h, w / "attention.v_proj", b.width)}, head_dim, scores);
    x = x + nn::linear(h, w / "attention.o_proj", b.width);
  }
  const Graph::Scope scope(x.graph(), "mlp");
  return x + mlp(nn::layer_norm(x, w / "layer_norm2", b.epsilon), w / "mlp", b.stack);
}

// To [grid, grid, width].
Value vit(Value pixels, const nn::Weights& w, const Config& c) {
  Graph& graph = pixels.graph();
  const Graph::Scope scope(graph, "vision");
  const Backbone& b = c.backbone;
  const Windows windows{b.grid(), b.window};
  const Value places = windows.table<float, 2>(graph, "patch places", DType::f32, [](int64_t row, int64_t column) {
    return std::array{static_cast<float>(column), static_cast<float>(row)};
  });
  std::optional<Value> inside;
  if (b.grid() % b.window != 0) {
    inside = windows.table<float, 1>(graph, "patches inside", DType::f32, [&](int64_t row, int64_t column) {
      return std::array{std::max(row, column) < b.grid() ? 1.0F : 0.0F};
    });
  }
  // The whole image spans the same angles as a window.
  const Value in_image = places * (static_cast<float>(b.window) / static_cast<float>(b.grid()));
  const Value in_window = slice(places, 1, 0, windows.area);

  Value x = nn::layer_norm(embed(pixels, windows, w / "embeddings", c), w / "layer_norm", b.epsilon);
  for (int64_t i = 0; i < b.stack.layers; ++i) {
    const bool is_global = b.global_layers.contains(i);
    const int64_t groups = is_global ? 1 : windows.count;
    x = reshape(x, {groups, places.dim(1) / groups, b.width});
    x = vit_layer(x, is_global ? in_image : in_window, inside, is_global, w / "layers" / i, b);
  }
  const int64_t padded = windows.across * b.window;
  x = permute(reshape(x, {windows.across, windows.across, b.window, b.window, b.width}), {0, 2, 1, 3, 4});
  return slice(slice(reshape(x, {padded, padded, b.width}), 0, 0, b.grid()), 1, 0, b.grid());
}

// Twice the size, with half the channels.
Value enlarge(Value x, const nn::Weights& w) {
  const int64_t channels = x.dim(2) / 2;
  const Value filters = w.weight({x.dim(2), channels, 2, 2});
  const Value large = nn::transposed_convolution(reshape(x, {1, x.dim(0), x.dim(1), x.dim(2)}), filters, {2}, {0}, {0});
  return reshape(large, {large.dim(1), large.dim(2), channels}) + w.bias(channels);
}

}  // namespace

Value mlp(Value x, const nn::Weights& w, const Stack& stack) {
  const Value h = nn::linear(x, w / "fc1", stack.hidden);
  return nn::linear(stack.has_gelu ? gelu_erf(h) : maximum(h, 0), w / "fc2", x.dim(-1));
}

Pyramid encode_image(Value pixels, const nn::Weights& w, const Config& c) {
  const Value features = vit(pixels, w / "vision_encoder.backbone", c);
  const Graph::Scope scope(pixels.graph(), "pyramid");
  Pyramid pyramid;
  for (int64_t level = 0; level < std::ssize(pyramid); ++level) {
    const nn::Weights own = w / "vision_encoder.neck.fpn_layers" / (2 - level);
    Value x = nn::add_margin(features, {.columns = 1});
    if (level > 0) x = enlarge(x, own / "scale_layers.0");
    if (level > 1) x = enlarge(gelu_erf(x), own / "scale_layers.2");
    x = nn::convolution(x, own / "proj1", c.width, {1, 1});
    const nn::Margin margin{.columns = 1 << level};
    pyramid.at(level) = nn::convolution(x, own / "proj2", c.width, {3, 3}, {.padding = {1}, .margin = margin});
  }
  return pyramid;
}

}  // namespace tachy::sam3
