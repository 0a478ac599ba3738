// Writes fused groups as steps. They are written last to first: a value gets a buffer, and the step that makes it a
// store, only when a later step turns out to load it.
#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "plan/fuse.h"
#include "plan/passes.h"

namespace tachy {
namespace {

using Kind = Program::Instruction::Kind;

// The view with the domain's leading dimensions, by NumPy's rules.
View broadcast(View view, const Shape& domain) {
  view.strides.insert(view.strides.begin(), domain.size() - view.shape.size(), 0);
  view.shape.insert(view.shape.begin(), domain.size() - view.shape.size(), 1);
  for (size_t axis = 0; axis + 1 < domain.size(); ++axis) {
    if (view.shape[axis] == 1) view.strides[axis] = 0;
    view.shape[axis] = domain[axis];
  }
  return view;
}

View as_matrix(View view) {
  const int64_t columns = view.shape.back();
  view.strides = {view.shape.size() > 1 ? view.strides.end()[-2] : columns, 1};
  view.shape = {row_count(view.shape), columns};
  return view;
}

// The buffers of a plan, by node.
class Memory {
 public:
  Memory(const Graph& graph, Plan& plan) : graph_(graph), plan_(plan) {}

  View allocate(NodeId like, Region region) {
    const Node& node = graph_[like];
    plan_.buffers.push_back({.region = region, .bytes = bytes_of(node.dtype, element_count(node.shape))});
    if (node.op == Op::tensor && region != Region::output) plan_.buffers.back().source = graph_.contents(node).data;
    return {static_cast<int>(plan_.buffers.size()) - 1, node.dtype, 0, node.shape, dense_strides(node.shape)};
  }

  // Tensors, state and folded values are shared; the rest is forgotten between entry points.
  std::unordered_map<NodeId, View> shared;
  std::unordered_map<NodeId, View> local;

 private:
  const Graph& graph_;
  Plan& plan_;
};

// The set-up, or one entry point.
class Sequence {
 public:
  Sequence(const Graph& graph, Memory& memory, Fusion fusion, const Sequence* setup, int saturated = -1)
      : graph_(graph), memory_(memory), fusion_(std::move(fusion)), setup_(setup), saturated_(saturated) {}

  View view_of(NodeId id) {
    const Node& node = graph_[id];
    if (node.op == Op::write || node.op == Op::select || node.op == Op::unfold) return view_of(node.inputs[0]);
    if (node.op == Op::view) return {view_of(node.inputs[0]).buffer, node.dtype, node.offset, node.shape, node.strides};
    Region region = node.op == Op::input ? Region::input : Region::scratch;
    if (node.op == Op::state) region = Region::state;
    if (node.op == Op::tensor || is_folded(id)) region = Region::setup;  // `place` keeps what entry points read.
    auto& views = region == Region::state || region == Region::setup ? memory_.shared : memory_.local;
    if (!views.contains(id)) views[id] = memory_.allocate(id, region);
    return views[id];
  }

  View output_of(NodeId id) {
    if (!outputs_.contains(id)) outputs_[id] = memory_.allocate(id, Region::output);
    return outputs_[id];
  }

  std::vector<Step> steps() {
    std::vector<Step> steps;
    for (int group = static_cast<int>(fusion_.groups().size()) - 1; group >= 0; --group) {
      Step step = write_step(group);
      if (!writes(step).empty()) steps.push_back(std::move(step));
    }
    std::ranges::reverse(steps);
    return steps;
  }

 private:
  [[nodiscard]] bool is_folded(NodeId id) const {
    return setup_ == nullptr || (graph_.is_constant(id) && setup_->fusion_.computes(id) && !fusion_.computes(id));
  }

  [[nodiscard]] bool is_loaded(NodeId id) const { return (setup_ ? memory_.local : memory_.shared).contains(id); }

  [[nodiscard]] const Fusion::Part& part() const { return fusion_.groups()[home_.group].parts[home_.part]; }

  std::optional<Length> length_of(NodeId id) {
    const std::optional<RowCount>& length = graph_[id].length;
    return length ? std::optional(Length{view_of(length->counts).buffer, length->base}) : std::nullopt;
  }

  std::vector<View> inputs_from(const Node& node, size_t first) {
    std::vector<View> views;
    for (const NodeId input : std::span(node.inputs).subspan(first)) views.push_back(view_of(input));
    return views;
  }

  std::optional<Matmul::Routing> routing_of(const Node& weights) {
    if (weights.op != Op::select) return std::nullopt;
    Matmul::Routing routing{view_of(weights.inputs[1]), weights.tile, weights.shape[0]};
    if (routing.tile > 1) routing.used = {routing.groups.buffer};  // See `GroupLayout`.
    return routing;
  }

  Step write_step(int index) {
    const Fusion::Group& group = fusion_.groups()[index];
    const NodeId id = group.first >= 0 ? group.first : group.parts[0].deliveries[0].value;
    const Node& node = graph_[id];
    const NodeId target = group.first >= 0 ? -1 : group.parts[0].deliveries[0].target;
    Step step{.name = graph_.scope_of(target >= 0 ? target : id), .length = length_of(id)};
    const auto input = [&](size_t i) { return view_of(node.inputs[i]); };

    if (group.first >= 0 && node.op == Op::matmul) {
      Matmul matmul;
      for (int part = 0; part < std::ssize(group.parts); ++part) {
        Matmul::Part written{.epilogue = write_program({index, part})};
        for (const NodeId result : group.parts[part].results) {
          written.first_rows.push_back(stack_of(graph_, graph_[result].inputs[1]).second);
        }
        if (!written.epilogue.stores.empty()) matmul.parts.push_back(std::move(written));
      }
      if (matmul.parts.empty()) return step;
      matmul.x = as_matrix(input(0));
      matmul.w = view_of(stack_of(graph_, node.inputs[1]).first);
      if (node.scaled == Scaled::w) matmul.w_scales = view_of(stack_of(graph_, node.inputs[2]).first);
      if (node.scaled == Scaled::x || node.scaled == Scaled::both) matmul.x_scales = as_matrix(input(2));
      if (node.scaled == Scaled::both) matmul.w_scales = input(3);  // Swizzled by `use_block_arithmetic`.
      matmul.block = node.span;
      matmul.routing = routing_of(graph_[stack_of(graph_, node.inputs[1]).first]);
      matmul.taps = graph_[node.inputs[0]].taps;
      step.work = std::move(matmul);
    } else if (group.first >= 0 && node.op == Op::attention) {
      const AttentionAttributes& given = node.attention;
      Attention attention{input(0), {}, given.heads, given.kv_heads, given.scale, write_program({index, 0})};
      for (size_t i = 1; i < given.operands(); i += 2) {
        attention.segments.push_back({input(i), input(i + 1), length_of(node.inputs[i])});
      }
      if (given.causal_window) attention.causal = {{input(3).buffer}, *given.causal_window, inputs_from(node, 4)};
      attention.softcap = given.softcap;
      attention.triangular = given.triangular;
      if (given.biased) {
        attention.bias = broadcast(input(3), {node.shape[0], attention.heads, node.shape[1], input(1).shape[1]});
      }
      step.work = std::move(attention);
    } else if (group.first >= 0 && node.op == Op::resize) {
      step.work = Resize{input(0), input(1), view_of(id), node.border.value, node.border.centred};
    } else if (group.first >= 0 && node.op == Op::routine) {
      step.work = RoutineCall{node.routine, inputs_from(node, 0), view_of(id), node.sizes};
      step.length = length_of(node.inputs[0]);
    } else {
      step.work = write_program({index, 0});
    }
    return step;
  }

  Program write_program(Fusion::Home home) {
    home_ = home;
    const Fusion::Part& part = this->part();
    program_ = {.domain = part.domain, .span = part.span};
    registers_.clear();
    for (const NodeId id : part.members) {
      if (is_loaded(id)) add_store(id, {.view = view_of(id), .span = part.span_of(graph_[id].shape)});
    }
    for (const auto& [value, target, start] : part.deliveries) {
      Program::Store store{.view = target < 0 ? output_of(value) : view_of(target),
                           .span = part.span_of(graph_[value].shape)};
      if (target >= 0 && graph_[target].op == Op::write) {
        store.position = {view_of(graph_[target].inputs[2]).buffer, graph_[target].offset};
      } else if (target >= 0) {
        store.view.offset += start * store.view.strides[graph_[target].axis];
        store.view.shape = graph_[value].shape;
      }
      add_store(see_through(graph_, value), store);
    }
    return std::move(program_);
  }

  void add_store(NodeId id, Program::Store store) {
    // A store rounds by itself, so a cast to its type needs no instruction.
    const Node& node = graph_[id];
    const bool is_cast = node.op == Op::apply && node.fn >= Fn::to_f32 && node.dtype == store.view.dtype;
    store.value = is_cast && fusion_.home(id) == home_ ? evaluate(node.inputs[0], store.span) : evaluate(id);
    if (is_cast && node.watched_site) store.saturated = {saturated_, DType::i32, *node.watched_site, {1}, {1}};
    program_.stores.push_back(std::move(store));
  }

  int push(const Program::Instruction& instruction) {
    program_.code.push_back(instruction);
    return static_cast<int>(program_.code.size()) - 1;
  }

  int push(Program::Load load) {
    if (!load.indices || load.picks) load.view = broadcast(std::move(load.view), program_.domain);
    program_.loads.push_back(std::move(load));
    return push({.kind = Kind::load, .a = static_cast<int>(program_.loads.size()) - 1});
  }

  // The instruction that holds a node's value. With a `span`, its reader has one column for each.
  int evaluate(NodeId id, int64_t span = 0) {
    id = see_through(graph_, id);
    const bool is_here = fusion_.home(id) == home_;
    const std::pair key(id, is_here ? 0 : span);
    if (!registers_.contains(key)) {
      const int index =
          is_here || is_inline(graph_, id) ? compute(id) : push({view_of(id), std::max<int64_t>(span, 1)});
      registers_[key] = index;
    }
    return registers_[key];
  }

  int compute(NodeId id) {
    const Node& node = graph_[id];
    switch (node.op) {
      case Op::scalar: return push({.kind = Kind::scalar, .scalar = node.scalar});
      case Op::tile: return push({.view = view_of(node.inputs[0])});
      case Op::row_sum: return push({.view = view_of(node.inputs[0]), .summed = true});
      case Op::repeat:
        if (fusion_.home(see_through(graph_, node.inputs[0])) == home_) return evaluate(node.inputs[0]);
        return push({.view = view_of(node.inputs[0]), .repeat = node.span});
      case Op::pick:
      case Op::choose:
      case Op::gather: {
        View indices = view_of(node.inputs[1]);
        indices.shape.resize(node.shape.size(), 1);
        indices.strides.resize(node.shape.size(), 1);
        return push({.view = view_of(node.inputs[0]),
                     .indices = broadcast(indices, program_.domain),
                     .picks = node.op == Op::pick});
      }
      case Op::reduce:
        return push(
            {.kind = Kind::reduce, .a = evaluate(node.inputs[0]), .reduction = node.reduction, .span = node.span});
      case Op::apply: {
        const int64_t span = is_inline(graph_, id) ? 0 : part().span_of(node.shape);
        const int a = evaluate(node.inputs[0], span);
        const int b = node.inputs.size() > 1 ? evaluate(node.inputs[1], span) : -1;
        return push({.kind = Kind::apply, .a = a, .b = b, .fn = node.fn});
      }
      default: {
        const std::vector<NodeId>& results = part().results;
        return push({.kind = Kind::result, .a = static_cast<int>(std::ranges::find(results, id) - results.begin())});
      }
    }
  }

  const Graph& graph_;
  Memory& memory_;
  Fusion fusion_;
  const Sequence* setup_;  // Null for the set-up itself.
  int saturated_;          // The buffer of the output kSaturated.
  std::unordered_map<NodeId, View> outputs_;

  Program program_;  // The one being written.
  Fusion::Home home_;
  std::map<std::pair<NodeId, int64_t>, int> registers_;
};

}  // namespace

Plan lower(const Graph& graph, const PlanOptions& options) {
  Plan plan;
  Memory memory(graph, plan);
  const std::vector<NodeId> constants = fold(graph);
  Sequence setup(graph, memory, Fusion(graph, options.fold ? constants : std::vector<NodeId>{}, {}, options.fuse),
                 nullptr);
  const bool has_ranges = std::ranges::any_of(options.sites, &Site::can_saturate);

  for (const Graph::Entry& entry : graph.entries()) {
    std::vector<NodeId> nodes = options.fold ? std::vector<NodeId>{} : constants;
    nodes.insert(nodes.end(), entry.nodes.begin(), entry.nodes.end());
    std::vector<NodeId> outputs;
    for (const auto& [name, id] : entry.outputs) {
      if (std::ranges::find(outputs, id) == outputs.end()) outputs.push_back(id);
    }
    memory.local.clear();
    const View saturated{static_cast<int>(plan.buffers.size()), DType::i32, 0, {std::ssize(options.sites)}, {1}};
    if (has_ranges)
      plan.buffers.push_back({.region = Region::output, .bytes = saturated.shape[0] * size_of(DType::i32)});
    Sequence sequence(graph, memory, Fusion(graph, nodes, outputs, options.fuse), &setup, saturated.buffer);

    // Dropping is another pass's job: what nothing reads is computed and stored.
    std::unordered_set<NodeId> read(outputs.begin(), outputs.end());
    for (const NodeId id : entry.nodes) read.insert(graph[id].inputs.begin(), graph[id].inputs.end());
    for (const NodeId id : entry.nodes) {
      if (!read.contains(id) && graph[id].op != Op::view && !is_inline(graph, id)) sequence.view_of(id);
    }

    EntryPoint& lowered = plan.entries.emplace_back(EntryPoint{.name = entry.name, .steps = sequence.steps()});
    for (const auto& [name, id] : entry.inputs) lowered.inputs[name] = sequence.view_of(id);
    for (const auto& [name, id] : entry.outputs) lowered.outputs[name] = sequence.output_of(id);
    if (has_ranges) lowered.outputs[kSaturated] = saturated;
  }
  plan.setup = setup.steps();
  return plan;
}

}  // namespace tachy
