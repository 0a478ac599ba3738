#include <fmt/core.h>

#include <algorithm>
#include <climits>
#include <set>

#include "graph/routines.h"
#include "plan/passes.h"
#include "plan/passes/round_matmul.h"

namespace tachy {
namespace {

// A table with more elements than this holds embeddings, not positions' sines.
constexpr int64_t kLargeTable = int64_t{1} << 24;

// Marks the states that a causal attention reads.
std::vector<bool> find_caches(const Graph& graph) {
  std::vector<bool> caches(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!graph[id].attention.causal_window) continue;
    for (NodeId ring : std::span(graph[id].inputs).subspan(1, 2)) {
      while (graph[ring].op == Op::write) ring = graph[ring].inputs[0];
      caches[ring] = graph[ring].op == Op::state;
    }
  }
  return caches;
}

// Marks the matmuls that make tokens: the first after any convolutions, and projectors whose rows are joined to another
// sequence. Three bits of mantissa do most harm there, as no residual path carries the signal past them. Also marks
// routers, whose errors change which weights are used at all.
std::vector<bool> find_sensitive(const Graph& graph) {
  const auto is_constant = [&](NodeId id) { return graph.is_constant(id); };
  const auto before_bias = [&](NodeId id) {
    while ((graph[id].op == Op::view || graph[id].op == Op::apply) &&
           std::all_of(graph[id].inputs.begin() + 1, graph[id].inputs.end(), is_constant)) {
      id = graph[id].inputs[0];
    }
    return id;
  };
  std::vector<bool> attended(graph.size());  // Joined keys or values are not tokens.
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (graph[id].op != Op::attention) continue;
    for (const NodeId input : graph[id].inputs) attended[input] = true;
  }
  std::vector<bool> follows_matmul(graph.size());
  std::vector<bool> sensitive(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    follows_matmul[id] = std::ranges::any_of(node.inputs, [&](NodeId input) {
      return follows_matmul[input] || (graph[input].op == Op::matmul && !graph.is_convolution(input));
    });
    sensitive[id] = !follows_matmul[id];
    if (node.op == Op::concat && node.axis == std::ssize(node.shape) - 2 && !attended[id]) {
      for (const NodeId part : node.inputs) sensitive[before_bias(part)] = true;
    }
    if (node.op == Op::routine && node.routine == Routine::top_k) {
      NodeId scores = node.inputs[0];
      while (graph[scores].op == Op::apply) scores = graph[scores].inputs[0];
      sensitive[scores] = true;
    }
  }
  return sensitive;
}

// For each node that is made from images alone, and by no convolution, how many attentions come before it.
std::vector<std::optional<int>> find_vision_depths(const Graph& graph) {
  std::vector<std::optional<int>> depths(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    const auto is_visual = [&](NodeId input) { return depths[input] || graph.is_constant(input); };
    if (node.op == Op::resize || (node.op == Op::input && node.shape.size() == 4 && node.shape.back() == 3)) {
      depths[id] = 0;
    } else if (!graph.is_convolution(id) && std::ranges::all_of(node.inputs, is_visual)) {
      for (const NodeId input : node.inputs) depths[id] = std::max(depths[id], depths[input]);
      if (std::optional<int>& depth = depths[id]; depth && node.op == Op::attention) ++*depth;
    }
  }
  return depths;
}

// Marks a vision encoder's first two layers, or its first half if that is less. The rest amplifies their errors, which
// would be half of INT8's squared error.
std::vector<bool> find_first_layers(const Graph& graph) {
  const std::vector<std::optional<int>> depths = find_vision_depths(graph);
  int layers = 0;
  for (const std::optional<int>& depth : depths) layers = std::clamp(depth.value_or(0) / 2, layers, 2);
  std::vector<bool> first(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) first[id] = layers > 0 && depths[id].value_or(INT_MAX) <= layers;
  return first;
}

// Marks the weights after a deferred layer norm. Its mean must cancel what the rounded weights made of it, so its
// constant rows meet those too.
std::vector<bool> find_centred(const Graph& graph) {
  std::vector<bool> centred(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!graph[id].applies(Fn::multiply) || graph.is_constant(id)) continue;
    NodeId row = graph[id].inputs[1];
    if (graph[row].op == Op::choose) row = graph[row].inputs[0];
    if (graph[row].op == Op::matmul && graph.is_constant(row)) centred[graph[row].inputs[1]] = true;
  }
  return centred;
}

// Decides how each large matmul of a graph is rounded.
class Chooser {
 public:
  Chooser(const Graph& graph, const PlanOptions& options)
      : options_(options),
        sensitive_(find_sensitive(graph)),
        first_layers_(options.precision == Precision::int8 && !options.plain ? find_first_layers(graph)
                                                                             : std::vector<bool>(graph.size())),
        uses_(find_uses(graph, options.sites)) {}

  [[nodiscard]] const std::optional<SiteUse>& use(NodeId id) const { return uses_[id]; }

  // A site's own choice goes first, then the checkpoint's, then the plan's, which keeps sensitive matmuls in bf16.
  [[nodiscard]] Rounding rounding(NodeId id, const std::optional<QuantizedWeights>& stored) const {
    const std::optional<SiteUse>& use = uses_[id];
    const Site& site = use ? options_.sites[use->site] : no_site_;
    Precision precision = options_.precision;
    if (options_.as_stored && stored) {
      if (precision.weights != stored->matrix.format) precision = precision_of(stored->matrix.format);
    } else if (options_.as_stored || sensitive_[id] || first_layers_[id]) {
      precision = {.unquantized = precision.unquantized};
    }
    precision = site.precision.value_or(precision);
    const bool is_kept = stored && stored->matrix.format == precision.weights && !site.has_rules();
    return {.precision = precision,
            .site = &site,
            .index = use ? use->site : 0,
            .as_measured = use && use->as_measured,
            .block_scales = options_.block_scales,
            .plain = is_kept ? !stored->rotated : options_.plain,
            .split = sensitive_[id] && first_layers_[id]};
  }

 private:
  const PlanOptions& options_;
  std::vector<bool> sensitive_;
  std::vector<bool> first_layers_;
  std::vector<std::optional<SiteUse>> uses_;
  Site no_site_;
};

Value switched(Value exact, Value change, size_t site, const PlanOptions& options) {
  Graph& graph = exact.graph();
  const auto& inputs = graph.entries().back().inputs;
  if (!inputs.contains(kSwitches)) graph.input(kSwitches, DType::f32, {std::ssize(options.sites)});
  const auto at = static_cast<int64_t>(site);
  return exact + change * slice({graph, inputs.at(kSwitches)}, 0, at, at + 1);
}

}  // namespace

Graph set_precision(const Graph& graph, const PlanOptions& options) {
  const Chooser chooser(graph, options);
  const bool measures = options.instrument != Instrument::none;
  const std::vector<bool> caches = find_caches(graph);
  const std::vector<bool> centred = find_centred(graph);
  MatmulRounder rounder;
  return graph.rewrite([&](Graph& into, Node node, NodeId id) {
    const auto input = [&](size_t index) { return Value(into, node.inputs[index]); };
    const auto rounded = [&] {
      return rounder.round(input(0), input(1), chooser.rounding(id, rounder.stored(input(1))));
    };
    const std::optional<SiteUse>& use = chooser.use(id);
    const bool narrow = options.precision != Precision::fp32 && !measures && !graph.is_constant(id);
    if (node.op == Op::attention) {
      for (NodeId& operand : std::span(node.inputs).first(node.attention.operands())) {
        if (into[operand].dtype == DType::u8) continue;
        operand = cast_parts({into, operand}, narrow ? DType::bf16 : DType::f32).id();
      }
    } else if (narrow && caches[id] && node.dtype == DType::f32) {
      node.dtype = DType::bf16;
    } else if (node.op == Op::write || node.op == Op::view) {
      node.dtype = input(0).dtype();
    } else if (narrow && node.op == Op::gather && into.is_constant(node.inputs[0]) &&
               element_count(input(0).shape()) > kLargeTable) {
      node.inputs[0] = cast(input(0), DType::bf16).id();
    } else if (narrow && graph.is_convolution(id)) {
      return bf16_convolution(input(0), input(1));
    } else if (!measures && node.op == Op::matmul && graph.is_constant(id) && centred[graph[id].inputs[1]]) {
      node.inputs[1] = rounder.as_rounded(input(1)).id();
    } else if (measures && use) {
      const Value exact = matmul(input(0), input(1));
      const Value change = rounded() - exact;
      if (options.instrument == Instrument::switches) return switched(exact, change, use->site, options);
      if (stack_behind(input(1)).id() != node.inputs[1]) return exact;  // Experts' rows have padding among them.
      into.output(fmt::format("{}{}", site_outputs(use->site), id), reduce(Reduction::sum_squares, change));
      return exact;
    } else if (use || (narrow && is_large_matmul(graph, id))) {
      return rounded();
    }
    return into.add(std::move(node));
  });
}

std::map<std::string, Format> weight_formats(const Graph& graph, const PlanOptions& options) {
  const Chooser chooser(graph, options);
  MatmulRounder rounder;
  std::map<std::string, std::set<std::optional<Format>>> seen;
  std::ignore = graph.rewrite([&](Graph& into, Node node, NodeId id) {
    if (const std::optional<std::string> name = weight_of(graph, id)) {
      seen[*name].insert(
          weight_format({into, node.inputs[0]}, chooser.rounding(id, rounder.stored({into, node.inputs[1]}))));
    }
    return into.add(std::move(node));
  });
  std::map<std::string, Format> formats;
  for (const auto& [name, all] : seen) {
    if (const std::optional<Format> first = *all.begin(); first && all.size() == 1) formats[name] = *first;
  }
  return formats;
}

}  // namespace tachy
