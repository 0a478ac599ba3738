#include "nn/operations.h"

#include <cmath>
#include <ranges>

#include "core/error.h"
#include "graph/building.h"
#include "nn/activations.h"
#include "nn/axes.h"
#include "nn/layers.h"
#include "nn/spatial/boxes.h"
#include "nn/spatial/convolution.h"
#include "nn/spatial/resampling.h"
#include "nn/transformer/attention.h"
#include "nn/transformer/rotary.h"

namespace tachy::nn {
namespace {

using Call = OperationCall;
using Table = std::map<std::string_view, Value (*)(Call&)>;

template <Value (*function)(Value)>
Value unary(Call& c) {
  return function(c[0]);
}

template <Fn fn>
Value binary(Call& c) {
  return apply(fn, {c[0], c[1]});
}

Table arithmetic() {
  return {
      {"add", binary<Fn::add>},
      {"subtract", binary<Fn::subtract>},
      {"multiply", binary<Fn::multiply>},
      {"divide", binary<Fn::divide>},
      {"maximum", binary<Fn::maximum>},
      {"less", binary<Fn::less>},
      {"exp", unary<exp>},
      {"log", unary<log>},
      {"rsqrt", unary<rsqrt>},
      {"sin", unary<sin>},
      {"cos", unary<cos>},
      {"clamp", [](Call& c) { return clamp(c[0], c.number("min"), c.number("max")); }},
      {"to_bf16", [](Call& c) { return cast(c[0], DType::bf16); }},
      {"to_levels", unary<to_levels>},
      {"matmul", [](Call& c) { return matmul(c[0], c[1]); }},
      {"sum", [](Call& c) { return sum(c[0], c.axis()); }},
      {"mean", [](Call& c) { return sum(c[0], c.axis()) / static_cast<float>(c[0].dim(c.axis())); }},
  };
}

Table activations() {
  return {
      {"relu", [](Call& c) { return maximum(c[0], 0); }},
      {"leaky_relu", [](Call& c) { return leaky_relu(c[0], c.number("slope")); }},
      {"gelu", unary<gelu_erf>},
      {"gelu_tanh", unary<gelu_tanh>},
      {"silu", unary<silu>},
      {"sigmoid", unary<sigmoid>},
      {"tanh", unary<tanh>},
      {"gated",
       [](Call& c) {
         constexpr std::array kFunctions{Fn::silu, Fn::gelu_erf, Fn::gelu_tanh};
         return gated(kFunctions.at(c.choice("activation", {"silu", "gelu", "gelu_tanh"})), c[0]);
       }},
      {"snake", [](Call& c) { return snake(c[0], c[1], c[2]); }},
      {"filtered_snake", [](Call& c) { return filtered_snake(c[0], c[1], c[2], c[3]); }},
      {"softmax", unary<softmax>},
  };
}

Value head_norm(Call& c) {
  const int64_t span = c.integer("span", 2, c[0].dim(-1));
  expect(c[0].dim(-1) % span == 0, "rms_norm", "the span must divide a row", {c[0]});
  return span == c[0].dim(-1) ? rms(c[0], c.number("epsilon")) : rms(c[0], c.number("epsilon"), span);
}

Table norms() {
  return {
      {"layer_norm", [](Call& c) { return layer_norm(c[0], c.number("epsilon")); }},
      {"rms_norm", head_norm},
      {"group_norm", [](Call& c) { return group_norm(c[0], c.integer("groups", 1), c.number("epsilon")); }},
  };
}

Value joined(Call& c) {
  std::vector<Value> parts(c.size());
  for (size_t i = 0; i < c.size(); ++i) parts[i] = cast(c[i], DType::f32);
  return concat(parts, c.axis());
}

Value padded(Call& c) {
  const int64_t before = c.integer("before", 0, 0);
  const int64_t after = c.integer("after", 0, 0);
  const size_t mode = c.choice("mode", {"zeros", "reflect", "replicate"});
  if (mode == 0) return pad(c[0], c.axis(), before, after);
  return extend(c[0], c.axis(), before, after, mode == 1 ? Edge::reflect : Edge::replicate);
}

Value interpolated(Call& c) {
  const size_t mode = c.choice("mode", {"nearest", "bilinear", "bilinear_aligned_corners", "bicubic"});
  return interpolate(c[0], c.integer("height", 1), c.integer("width", 1), static_cast<Interpolation>(mode));
}

Table layout() {
  return {
      {"range", [](Call& c) { return range(c.graph(), c.integer("count", 1)); }},
      {"reshape", [](Call& c) { return reshape(c[0], c.integers("shape", 1)); }},
      {"permute", [](Call& c) { return permute(c[0], c.integers("axes", 0)); }},
      {"slice", [](Call& c) { return slice(c[0], c.axis(), c.integer("begin", 0), c.integer("end", 1)); }},
      {"concat", joined},
      {"pad", padded},
      {"take", [](Call& c) { return take(c[0], c.axis(), c[1]); }},
      {"interpolate", interpolated},
      {"pixel_shuffle", [](Call& c) { return pixel_shuffle(c[0], c.integer("factor", 1)); }},
      {"pixel_unshuffle", [](Call& c) { return pixel_unshuffle(c[0], c.integer("factor", 1)); }},
  };
}

Value attended(Call& c) {
  const int64_t head_dim = c.integer("head_dim", 1);
  Scores scores{c.number("scale", 1 / std::sqrt(static_cast<float>(head_dim))), c.number("softcap", 0)};
  if (c.size() > 3) scores.bias = c[3];
  return attention(c[0], {c[1], c[2]}, head_dim, scores);
}

Table attentions() {
  return {
      {"attention", attended},
      {"band",
       [](Call& c) {
         return band(c.graph(), c.integer("queries", 1), c.integer("keys", 1), c.integer("before", 0, Call::kLargest),
                     c.integer("after", 0, Call::kLargest));
       }},
      {"window_attention",
       [](Call& c) {
         return window_attention(c[0], {c[1], c[2]}, c[3], c.integer("window", 1), c.integer("shift", 0, 0));
       }},
      {"rotate",
       [](Call& c) {
         const auto pairs = static_cast<Pairs>(c.choice("pairs", {"adjacent", "halves"}));
         return rotate(c[0], c[1], c.integer("head_dim", 2), pairs);
       }},
  };
}

Sliding sliding(Call& c) {
  return {c.integers("stride", 1, {1}), c.integers("padding", 0, {0}), c.integers("dilation", 1, {1})};
}

template <auto function>
Value pool(Call& c) {
  const Shape size = c.integers("size", 1);
  return function(c[0], size, c.integers("stride", 1, size), c.integers("padding", 0, {0}));
}

Table filters() {
  return {
      {"convolution", [](Call& c) { return convolution(c[0], c[1], sliding(c)); }},
      {"transposed_convolution",
       [](Call& c) {
         return transposed_convolution(c[0], c[1], c.integers("stride", 1, {1}), c.integers("padding", 0, {0}),
                                       c.integers("output_padding", 0, {0}));
       }},
      {"deformable_convolution", [](Call& c) { return deformable_convolution(c[0], c[1], c[2], c[3], sliding(c)); }},
      {"sparse_convolution", [](Call& c) { return sparse_convolution(c[0], c[1], c[2]); }},
      {"average_pool", pool<average_pool>},
      {"max_pool", pool<max_pool>},
  };
}

Table boxes() {
  return {
      {"box_waves", [](Call& c) { return box_waves(c[0], c.integer("width", 2)); }},
      {"box_distances",
       [](Call& c) {
         const auto axis = static_cast<int64_t>(c.choice("direction", {"across", "down"}));
         return box_distances(c[0], axis, c.integer("count", 1));
       }},
      {"axial_bias", [](Call& c) { return axial_bias(c[0], c[1]); }},
      {"refine_boxes", [](Call& c) { return refine_boxes(c[0], c[1]); }},
  };
}

const Table& table() {
  static const Table all = [] {
    Table merged;
    for (const auto part : {arithmetic, activations, norms, layout, attentions, filters, boxes}) merged.merge(part());
    return merged;
  }();
  return all;
}

}  // namespace

std::vector<std::string_view> operation_names() {
  const auto names = std::views::keys(table());
  return {names.begin(), names.end()};
}

Value operate(Graph& graph, std::string_view name, const std::vector<Value>& operands, const Settings& settings) {
  const auto found = table().find(name);
  if (found == table().end())
    throw Error("there is no operation '{:.40}'; docs/reference/operations.md lists them", name);
  const Graph::Scope scope(graph, std::string(name));
  Call call(graph, name, operands, settings);
  const Value result = found->second(call);
  call.refuse_unread();
  expect(result.shape().size() <= Call::kMostAxes, name, "the result may have at most 8 axes", {result});
  return result;
}

}  // namespace tachy::nn
