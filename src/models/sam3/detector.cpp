// What follows a prompt: its tokens, a DETR that finds the objects, and the head that embeds their masks.
#include <cmath>

#include "models/sam3/sam3.h"
#include "nn/activations.h"
#include "nn/axes.h"
#include "nn/layers.h"
#include "nn/spatial/boxes.h"

namespace tachy::sam3 {
namespace {

constexpr float kEpsilon = 1e-5F;
constexpr int64_t kNormGroups = 8;

Value norm(Value x, const nn::Weights& w) { return nn::layer_norm(x, w, kEpsilon); }

// Linear layers to these widths, with ReLUs between them.
Value perceptron(Value x, const nn::Weights& w, const Shape& widths) {
  for (size_t i = 0; i < widths.size(); ++i) {
    x = nn::linear(i == 0 ? x : maximum(x, 0), w / ("layer" + std::to_string(i + 1)), widths[i]);
  }
  return x;
}

Value attend(Value queries, const KeyValues& to, const nn::Weights& w, int64_t heads, std::optional<Value> bias = {}) {
  const int64_t width = queries.dim(-1);
  const Value q = nn::linear(queries, w / "q_proj", width);
  const KeyValues projected{nn::linear(to.keys, w / "k_proj", width), nn::linear(to.values, w / "v_proj", width)};
  const int64_t head_dim = width / heads;
  const Scores scores{.scale = static_cast<float>(1 / std::sqrt(head_dim)), .bias = bias};
  return nn::linear(attention(q, projected, head_dim, scores), w / "o_proj", width);
}

Value attend_tokens(Value queries, const Tokens& to, const nn::Weights& w, int64_t heads) {
  return attend(queries, {to.rows, to.rows}, w, heads, reshape(log(to.present), {1, 1, 1, to.rows.dim(1)}));
}

// The smallest level, as [1, grid², width].
Value cells_of(const Pyramid& pyramid) {
  const Value x = nn::drop_margin(pyramid[0], {.columns = 1});
  return reshape(x, {1, x.dim(0) * x.dim(1), x.dim(2)});
}

Value centre_waves(Value boxes, int64_t width) { return slice(nn::box_waves(boxes, width / 2), 2, 0, width); }

// A cell's place is that of its far corner.
Value cell_positions(Graph& graph, const Config& c) {
  const int64_t grid = c.backbone.grid();
  const auto place = [&](int64_t i) { return static_cast<float>(i + 1) / (static_cast<float>(grid) + 1e-6F); };
  std::vector<float> boxes;
  for (int64_t i = 0; i < grid * grid; ++i) boxes.insert(boxes.end(), {place(i % grid), place(i / grid), 0, 0});
  return centre_waves(graph.tensor("cell places", HostTensor::from(DType::f32, {1, grid * grid, 4}, boxes)), c.width);
}

// ROI Align, and then a filter as large as its result.
Value pool_boxes(const Examples& examples, Value cells, const nn::Weights& w, const Config& c) {
  const int64_t count = examples.boxes.dim(1);
  const int64_t grid = c.backbone.grid();
  const int64_t bins = c.roi_side * c.roi_side;
  const Value shares = reshape(examples.down, {count, c.roi_side, 1, grid, 1}) *
                       reshape(examples.across, {count, 1, c.roi_side, 1, grid});
  // As a convolution, neither side is ever quantised.
  const Value pooled = convolve(reshape(shares, {count * bins, grid * grid}),
                                permute(reshape(cells, {grid * grid, c.width}), {1, 0}), {0});
  const Value filters = permute(w.weight({c.width, c.width, c.roi_side, c.roi_side}), {0, 2, 3, 1});
  return matmul(reshape(pooled, {1, count, bins * c.width}), reshape(filters, {c.width, bins * c.width})) +
         w.bias(c.width);
}

// The image's cells, once they have seen the prompt.
Value fuse_prompt(Value x, const Tokens& prompt, const nn::Weights& weights, const Config& c) {
  const Graph::Scope scope(x.graph(), "encoder");
  const Value positions = cell_positions(x.graph(), c);
  for (int64_t i = 0; i < c.encoder.layers; ++i) {
    const nn::Weights w = weights / "layers" / i;
    const Value h = norm(x, w / "layer_norm1");
    x = x + attend(h + positions, {h + positions, h}, w / "self_attn", c.encoder.heads);
    x = x + attend_tokens(norm(x, w / "layer_norm2"), prompt, w / "cross_attn", c.encoder.heads);
    x = x + mlp(norm(x, w / "layer_norm3"), w / "mlp", c.encoder);
  }
  return x;
}

struct Decoded {
  Value presence;  // The logit [1, 1, 1] that the image holds any such object.
  Value queries;
  Value boxes;
};

// Each query refines a box, towards which it attends. Row 0 is the presence token, whose box counts for nothing.
Decoded decode(Value cells, const Tokens& prompt, const nn::Weights& w, const Config& c) {
  Graph& graph = cells.graph();
  const Graph::Scope scope(graph, "decoder");
  const int64_t rows = 1 + c.queries;
  const int64_t heads = c.decoder.heads;
  const auto learned = [&](const std::string& name, int64_t count, int64_t width) {
    return reshape(cast((w / name).weight({count, width}), DType::f32), {1, count, width});
  };
  const Value is_query = reshape(less(graph.scalar(0), nn::range(graph, rows)), {1, rows, 1});
  const KeyValues image{cells + cell_positions(graph, c), cells};
  Value x = concat({learned("presence_token", 1, c.width), learned("query_embed", c.queries, c.width)}, 1);
  Value boxes = nn::sigmoid(pad(learned("reference_points", c.queries, 4), 1, 1, 0));
  Value normed;
  for (int64_t i = 0; i < c.decoder.layers; ++i) {
    const nn::Weights layer = w / "layers" / i;
    const Value at = perceptron(nn::box_waves(boxes, c.width / 2), w / "ref_point_head", {c.width, c.width}) * is_query;
    const auto nearness = [&](int64_t axis, const std::string& name) {
      const Value distances = nn::box_distances(boxes, axis, c.backbone.grid());
      return perceptron(distances, w / name, {c.width, heads}) * reshape(is_query, {1, rows, 1, 1});
    };
    const Value down = nearness(1, "box_rpb_embed_y");
    const Value bias = nn::axial_bias(down, nearness(0, "box_rpb_embed_x"));
    x = norm(x + attend(x + at, {x + at, x}, layer / "self_attn", heads), layer / "self_attn_layer_norm");
    x = norm(x + attend_tokens(x + at, prompt, layer / "text_cross_attn", heads), layer / "text_cross_attn_layer_norm");
    x = norm(x + attend(x + at, image, layer / "vision_cross_attn", heads, bias),
             layer / "vision_cross_attn_layer_norm");
    x = norm(x + mlp(x, layer / "mlp", c.decoder), layer / "mlp_layer_norm");
    normed = norm(x, w / "output_layer_norm");
    boxes = nn::refine_boxes(boxes, perceptron(normed, w / "box_head", {c.width, c.width, 4}));
  }
  const Value token = norm(slice(x, 1, 0, 1), w / "presence_layer_norm");
  return {perceptron(token, w / "presence_head", {c.width, c.width, 1}), slice(normed, 1, 1, rows),
          slice(boxes, 1, 1, rows)};
}

// How well each query matches the mean of the prompt, times the chance that anything does.
Value score(const Decoded& decoded, const Tokens& prompt, const nn::Weights& w, const Config& c) {
  const Graph::Scope scope(prompt.rows.graph(), "scores");
  const Value rows =
      norm(prompt.rows + perceptron(prompt.rows, w / "text_mlp", {c.decoder.hidden, c.width}), w / "text_mlp_out_norm");
  const Value shares = reshape(prompt.present / reduce(Reduction::sum, prompt.present), {1, rows.dim(1), 1});
  const Value wanted = nn::linear(nn::sum(rows * shares, 1), w / "text_proj", c.width);
  const Value products = reduce(Reduction::sum, nn::linear(decoded.queries, w / "query_proj", c.width) * wanted);
  const Value logits = products / std::sqrt(static_cast<float>(c.width));
  return nn::sigmoid(nn::clamp(logits, -12, 12)) * nn::sigmoid(nn::clamp(decoded.presence, -10, 10));
}

// The cells climb the pyramid.
Value embed_pixels(Value cells, const Pyramid& pyramid, const Tokens& prompt, const nn::Weights& w, const Config& c) {
  cells =
      cells + attend_tokens(norm(cells, w / "prompt_cross_attn_norm"), prompt, w / "prompt_cross_attn", c.mask_heads);
  Value x = nn::add_margin(reshape(cells, {c.backbone.grid(), c.backbone.grid(), c.width}), {.columns = 1});
  for (int64_t i = 0; i + 1 < std::ssize(pyramid); ++i) {
    const Value finer = pyramid.at(i + 1);
    const nn::Margin margin{.columns = 2 << i};
    x = reshape(x, {x.dim(0), 1, x.dim(1), 1, c.width}) + reshape(finer, {x.dim(0), 2, x.dim(1), 2, c.width});
    x = nn::convolution(reshape(x, finer.shape()), w / "pixel_decoder.conv_layers" / i, c.width, {3, 3},
                        {.padding = {1}, .margin = margin});
    x = maximum(nn::group_norm(x, w / "pixel_decoder.norms" / i, kNormGroups, kEpsilon, margin), 0);
  }
  return nn::convolution(x, w / "instance_projection", c.width, {1, 1});
}

}  // namespace

Value encode_text(Value tokens, const nn::Weights& w, const Config& c) {
  const Value rows = nn::clip_text(tokens, w / "text_encoder", c.text);
  const Graph::Scope scope(tokens.graph(), "clip");
  return nn::linear(rows, w / "text_projection", c.width);
}

Tokens encode_examples(const Examples& examples, const Pyramid& pyramid, const nn::Weights& w, const Config& c) {
  Graph& graph = examples.boxes.graph();
  const Graph::Scope scope(graph, "examples");
  const nn::Weights own = w / "geometry_encoder";
  const Value cells = cells_of(pyramid);
  const Value boxes = examples.boxes;
  const Value places = concat({centre_waves(boxes, c.width), slice(boxes, 2, 3, 4), slice(boxes, 2, 2, 3)}, 2);
  Value x = nn::linear(boxes, own / "boxes_direct_project", c.width);
  x = x + pool_boxes(examples, norm(cells, own / "vision_layer_norm"), own / "boxes_pool_project", c);
  x = x + nn::linear(places, own / "boxes_pos_enc_project", c.width);
  x = x + choose((own / "label_embed").weight({2, c.width}), examples.labels);

  const Value summary = reshape(cast((own / "cls_embed").weight({1, c.width}), DType::f32), {1, 1, c.width});
  const Value present = concat({nn::constant(graph, {1}), examples.present}, 0);
  const KeyValues image{cells + cell_positions(graph, c), cells};
  x = norm(nn::linear(concat({summary, x}, 1), own / "final_proj", c.width), own / "prompt_layer_norm");
  for (int64_t i = 0; i < c.geometry.layers; ++i) {
    const nn::Weights layer = own / "layers" / i;
    const Value h = norm(x, layer / "layer_norm1");
    x = x + attend_tokens(h, {h, present}, layer / "self_attn", c.geometry.heads);
    x = x + attend(norm(x, layer / "layer_norm2"), image, layer / "cross_attn", c.geometry.heads);
    x = x + mlp(norm(x, layer / "layer_norm3"), layer / "mlp", c.geometry);
  }
  return {norm(x, own / "output_layer_norm"), present};
}

Detections detect_objects(const Pyramid& pyramid, const Tokens& prompt, const nn::Weights& w, const Config& c) {
  const Value cells = fuse_prompt(cells_of(pyramid), prompt, w / "detr_encoder", c);
  const Decoded decoded = decode(cells, prompt, w / "detr_decoder", c);
  const Value scores = score(decoded, prompt, w / "dot_product_scoring", c);
  const Graph::Scope scope(cells.graph(), "masks");
  Value objects = decoded.queries;
  for (int64_t i = 0; i < 3; ++i) {
    objects = nn::linear(i == 0 ? objects : maximum(objects, 0), w / "mask_decoder.mask_embedder.layers" / i, c.width);
  }
  return {scores, decoded.boxes, objects, embed_pixels(cells, pyramid, prompt, w / "mask_decoder", c)};
}

Value draw_masks(Value objects, Value pixels) {
  const Graph::Scope scope(objects.graph(), "masks");
  const int64_t side = pixels.dim(0);
  const Value logits = convolve(objects, reshape(pixels, {side * pixels.dim(1), pixels.dim(2)}), {0});
  return nn::sigmoid(slice(reshape(logits, {objects.dim(0), side, pixels.dim(1)}), 2, 0, side));
}

}  // namespace tachy::sam3
