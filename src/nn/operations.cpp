#include "nn/operations.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <ranges>
#include <set>
#include <span>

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

// The arguments of one operation. Each reader throws if its argument is malformed, or is absent and has no fallback.
class Call {
 public:
  Call(Graph& graph, std::string_view name, const std::vector<Value>& operands, const Settings& settings)
      : graph_(graph), name_(name), operands_(operands), settings_(settings) {}

  [[nodiscard]] Graph& graph() const { return graph_; }
  [[nodiscard]] size_t size() const { return operands_.size(); }

  Value operator[](size_t index) { return operand(index, false); }

  // A state as the entry point's writes so far have left it.
  Value state(size_t index) {
    NodeId latest = operand(index, true).id();
    for (const NodeId id : graph_.entries().back().nodes) {
      if (graph_[id].op == Op::write && graph_[id].inputs[0] == latest) latest = id;
    }
    return {graph_, latest};
  }

  float number(const std::string& key, std::optional<float> fallback = {}) {
    if (!ask(key) && fallback) return *fallback;
    const auto given = static_cast<float>(numbers(key, 1)[0]);
    if (!std::isfinite(given)) throw Error("{}: '{}' is {}; expected a finite float", name_, key, given);
    return given;
  }

  int64_t integer(const std::string& key, int64_t lowest, std::optional<int64_t> fallback = {}) {
    return integers(key, lowest, fallback ? Shape{*fallback} : Shape{}, 1)[0];
  }

  Shape integers(const std::string& key, int64_t lowest, const Shape& fallback = {}, size_t most = kMostAxes) {
    if (!ask(key) && !fallback.empty()) return fallback;
    Shape whole;
    for (const double given : numbers(key, most)) {
      if (given != std::trunc(given) || given < static_cast<double>(lowest) || given > kLargestSize) {
        throw Error("{}: '{}' has {}; expected an integer from {} to {}", name_, key, given, lowest, kLargestSize);
      }
      whole.push_back(static_cast<int64_t>(given));
    }
    return whole;
  }

  // An axis of the first operand, from 0 on. It may be given from the end, and is the last by default.
  int64_t axis() {
    const int64_t rank = (*this)[0].rank();
    const int64_t given = integer("axis", -rank, -1);
    if (given >= rank) throw Error("{}: 'axis' is {}; expected one of the operand's {} axes", name_, given, rank);
    return given < 0 ? given + rank : given;
  }

  // The index of a word among these. The first is the default.
  size_t choice(const std::string& key, std::initializer_list<std::string_view> words) {
    if (!ask(key)) return 0;
    const auto* word = std::get_if<std::string>(&settings_.at(key));
    const auto* found = word != nullptr ? std::ranges::find(words, *word) : words.end();
    if (found == words.end()) throw Error("{}: '{}' must be one of {}", name_, key, fmt::join(words, ", "));
    return found - words.begin();
  }

  // Throws if an argument was given that no reader asked for.
  void refuse_unread() const {
    if (operands_read_ < size()) throw Error("{}: found {} operands; expected {}", name_, size(), operands_read_);
    for (const auto& [key, value] : settings_) {
      if (asked_.contains(key)) continue;
      throw Error("{} has no setting '{:.40}'; expected {}", name_, key,
                  asked_.empty() ? "none" : fmt::format("{}", fmt::join(asked_, ", ")));
    }
  }

 private:
  Value operand(size_t index, bool is_state) {
    if (index >= size()) throw Error("{}: {} operands are too few; expected at least {}", name_, size(), index + 1);
    if ((operands_[index].node().op == Op::state) != is_state) {
      throw Error("{}: operand {} {}", name_, index + 1, is_state ? "must be a state" : "is a state; `read` it first");
    }
    operands_read_ = std::max(operands_read_, index + 1);
    return operands_[index];
  }

  // Notes that the operation has this setting, and returns whether it was given.
  bool ask(const std::string& key) { return settings_.contains(*asked_.insert(key).first); }

  [[nodiscard]] std::span<const double> numbers(const std::string& key, size_t most) const {
    if (!settings_.contains(key)) throw Error("{}: the setting '{}' is missing", name_, key);
    const auto* list = std::get_if<std::vector<double>>(&settings_.at(key));
    if (list == nullptr || list->empty() || list->size() > most) {
      throw Error("{}: '{}' must be {}", name_, key, most == 1 ? "one number" : fmt::format("1 to {} numbers", most));
    }
    return *list;
  }

  Graph& graph_;
  std::string_view name_;
  const std::vector<Value>& operands_;
  const Settings& settings_;
  size_t operands_read_ = 0;
  std::set<std::string> asked_;
};

template <Value (*function)(Value)>
Value unary(Call& c) {
  return function(c[0]);
}

template <Fn fn>
Value binary(Call& c) {
  return apply(fn, {c[0], c[1]});
}

Value head_norm(Call& c) {
  const int64_t span = c.integer("span", 2, c[0].dim(-1));
  expect(c[0].dim(-1) % span == 0, "rms_norm", "the span must divide a row", {c[0]});
  return span == c[0].dim(-1) ? rms(c[0], c.number("epsilon")) : rms(c[0], c.number("epsilon"), span);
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

Value attended(Call& c) {
  const int64_t head_dim = c.integer("head_dim", 1);
  Scores scores{c.number("scale", 1 / std::sqrt(static_cast<float>(head_dim))), c.number("softcap", 0)};
  if (c.size() > 3) scores.bias = c[3];
  return attention(c[0], {c[1], c[2]}, head_dim, scores);
}

Sliding sliding(Call& c) {
  return {c.integers("stride", 1, {1}), c.integers("padding", 0, {0}), c.integers("dilation", 1, {1})};
}

template <auto function>
Value pool(Call& c) {
  const Shape size = c.integers("size", 1);
  return function(c[0], size, c.integers("stride", 1, size), c.integers("padding", 0, {0}));
}

Value written(Call& c) {
  const Value state = c.state(0);
  const Value rows = c[1];
  const auto& inputs = c.graph().entries().back().inputs;
  if (c.size() == 2 && !inputs.contains(kFirstRow)) c.graph().input(kFirstRow, DType::i32, {1});
  const Value position = c.size() > 2 ? c[2] : Value(c.graph(), inputs.at(kFirstRow));
  c.refuse_unread();  // Beforehand, as a write takes effect even if nothing uses its result.
  return write(state, rows, position).input(1);
}

Value attended_causally(Call& c) {
  const KeyValues cache{c.state(1), c.state(2)};
  const int64_t capacity = cache.keys.dim(1);
  const int64_t head_dim = c.integer("head_dim", 1);
  const float scale = c.number("scale", 1 / std::sqrt(static_cast<float>(head_dim)));
  expect(std::isnormal(scale) && scale > 0, "causal_attention", "the scale must be positive", {c[0]});
  return causal_attention(c[0], {cache}, c[3], std::min(c.integer("window", 1, capacity), capacity), head_dim, scale);
}

Value shortened(Call& c) {
  const bool suits = !c[0].node().length && !c.graph().is_constant(c[0].id());
  expect(suits, "with_length", "needs rows that depend on an input or a state, and have no length yet", {c[0]});
  return with_length(c[0], c[1]);
}

const std::map<std::string_view, Value (*)(Call&)> kOperations{
    // Arithmetic.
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
    // Activations.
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
    {"filtered_snake", [](Call& c) { return filtered_snake(c[0], c[1], c[2], c[3], c[3]); }},
    {"softmax", unary<softmax>},
    // Norms.
    {"layer_norm", [](Call& c) { return layer_norm(c[0], c.number("epsilon")); }},
    {"rms_norm", head_norm},
    {"group_norm", [](Call& c) { return group_norm(c[0], c.integer("groups", 1), c.number("epsilon")); }},
    // Layout.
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
    // Attention.
    {"attention", attended},
    {"band",
     [](Call& c) {
       return band(c.graph(), c.integer("queries", 1), c.integer("keys", 1), c.integer("before", 0, kLargestSize),
                   c.integer("after", 0, kLargestSize));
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
    // Convolutions and pools.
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
    // Boxes.
    {"box_waves", [](Call& c) { return box_waves(c[0], c.integer("width", 2)); }},
    {"box_distances",
     [](Call& c) {
       const auto axis = static_cast<int64_t>(c.choice("direction", {"across", "down"}));
       return box_distances(c[0], axis, c.integer("count", 1));
     }},
    {"axial_bias", [](Call& c) { return axial_bias(c[0], c[1]); }},
    {"refine_boxes", [](Call& c) { return refine_boxes(c[0], c[1]); }},
    // State and run-time lengths. A read is a copy, so that no later write changes its value.
    {"read", [](Call& c) { return apply(Fn::to_f32, {c.state(0)}); }},
    {"write", written},
    {"causal_attention", attended_causally},
    {"with_length", shortened},
};

}  // namespace

Value operate(Graph& graph, std::string_view name, const std::vector<Value>& operands, const Settings& settings) {
  const auto found = kOperations.find(name);
  if (found == kOperations.end()) {
    throw Error("there is no operation '{:.40}'; expected one of {}", name,
                fmt::join(std::views::keys(kOperations), ", "));
  }
  const Graph::Scope scope(graph, std::string(name));
  Call call(graph, name, operands, settings);
  const Value result = found->second(call);
  call.refuse_unread();
  expect(result.shape().size() <= kMostAxes, name, "the result may have at most 8 axes", {result});
  return result;
}

}  // namespace tachy::nn
