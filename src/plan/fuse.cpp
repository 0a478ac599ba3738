#include "plan/fuse.h"

#include <algorithm>

#include "plan/epilogue.h"
#include "plan/plan.h"

namespace tachy {
namespace {

// Of a program, and of a chain that each of its readers computes again. Longer ones are cut, which bounds the stack
// that lowering takes.
constexpr size_t kMostMembers = 1024;
constexpr int kLongestInline = 12;

bool is_inline(const Graph& graph, NodeId id, int room) {
  const Node& node = graph[id];
  if (node.op != Op::apply) {
    return node.op == Op::scalar || node.op == Op::repeat || node.op == Op::tile || node.op == Op::row_sum ||
           node.op == Op::choose || node.op == Op::pick;
  }
  return room > 0 && node.shape.back() == 1 && node.fn != Fn::random &&
         std::ranges::all_of(node.inputs, [&](NodeId input) { return is_inline(graph, input, room - 1); });
}

Shape one_per_span(Shape domain, int64_t span) {
  domain.back() = ceil_div(domain.back(), span);
  return domain;
}

bool keeps_rotated_blocks(int64_t span, const Shape& domain) {
  return span % kRotatedColumns == 0 || is_short_span(span) || span == domain.back();
}

}  // namespace

NodeId see_through(const Graph& graph, NodeId id) {
  const Node& node = graph[id];
  if (node.op != Op::view || node.shape != graph[node.inputs[0]].shape) return id;
  return node.strides == dense_strides(node.shape) ? node.inputs[0] : id;
}

bool is_inline(const Graph& graph, NodeId id) { return is_inline(graph, id, kLongestInline); }

bool epilogue_rotates(int64_t rows, std::optional<int64_t> head_dim) {
  constexpr int64_t kWideHead = 256;
  if (!head_dim) return rows <= kFewRows;
  return *head_dim % kRotatedColumns == 0 && (rows <= kFewRows || *head_dim >= kWideHead);
}

std::pair<NodeId, int64_t> stack_of(const Graph& graph, NodeId w) {
  const Node& node = graph[w];
  const int64_t k = node.shape[1];
  const bool is_rows = node.op == Op::view && graph[node.inputs[0]].shape.size() == 2 &&
                       graph[node.inputs[0]].shape[1] == k && node.offset % k == 0 && node.strides[0] == k;
  return is_rows ? std::pair(node.inputs[0], node.offset / k) : std::pair(w, int64_t{0});
}

int64_t Fusion::Part::span_of(const Shape& shape) const {
  for (const int64_t each : {span, short_span}) {
    if (each > 0 && shape != domain && shape == one_per_span(domain, each)) return each;
  }
  return 0;
}

bool Fusion::Part::add_span(int64_t columns) {
  if (rotates && !keeps_rotated_blocks(columns, domain)) return false;
  if (span == 0) span = columns;
  if (columns == span || columns == short_span) return true;
  const auto [shorter, longer] = std::minmax({span, columns});
  if (short_span > 0 || !is_short_span(shorter) || longer != domain.back()) return false;
  std::tie(short_span, span) = std::pair(shorter, longer);
  return true;
}

bool Fusion::Part::add_rotation() {
  rotates = keeps_rotated_blocks(span, domain);
  return rotates;
}

Fusion::Fusion(const Graph& graph, std::span<const NodeId> nodes, std::span<const NodeId> outputs, bool enabled)
    : graph_(graph), enabled_(enabled) {
  for (const NodeId id : nodes) {
    const Node& node = graph[id];
    const bool takes_no_epilogue = node.op == Op::resize || node.op == Op::routine;
    const bool is_step = node.op == Op::gather || node.op == Op::attention || takes_no_epilogue;
    if (node.op == Op::apply || node.op == Op::reduce) {
      if (!is_inline(graph, id)) add_pointwise(id);
    } else if (node.op == Op::select) {
      ready_[id] = std::max(store(node.inputs[0]), store(node.inputs[1]));
    } else if (node.op == Op::unfold) {
      ready_[id] = store(node.inputs[0]);
    } else if (node.op == Op::matmul) {
      add_matmul(id);
    } else if (is_step) {
      for (const NodeId input : node.inputs) store(input);
      Part part{.domain = node.shape};
      if (node.op == Op::attention) part.results = {id};
      const Home home = start_group(id, part);
      if (takes_no_epilogue) {
        ready_[id] = home.group;
      } else {
        homes_[id] = home;
      }
    } else if (node.op == Op::concat) {
      int64_t start = 0;
      for (const NodeId input : node.inputs) {
        deliver({input, id, start});
        start += graph[input].shape[node.axis];
      }
    } else if (node.op == Op::write) {
      deliver({node.inputs[1], id});
    }
    read_.insert(node.inputs.begin(), node.inputs.end());
  }
  for (const NodeId id : outputs) deliver({id});
}

std::optional<Fusion::Home> Fusion::home(NodeId id) const {
  const auto found = homes_.find(id);
  return found == homes_.end() ? std::nullopt : std::optional(found->second);
}

Fusion::Home Fusion::start_group(NodeId first, Part part) {
  if (first >= 0) part.members = {first};
  groups_.push_back({first, {std::move(part)}});
  return {static_cast<int>(groups_.size()) - 1, 0};
}

// Makes sure that the node can be put in memory, and returns the group after which it is there.
int Fusion::store(NodeId id) {
  if (graph_[id].op == Op::view) id = graph_[id].inputs[0];
  if (is_inline(graph_, id) && !home(id)) {
    for (const NodeId input : graph_[id].inputs) {
      if (graph_[input].op != Op::scalar || graph_[id].op != Op::apply) store(input);
    }
    homes_[id] = start_group(id, {.domain = graph_[id].shape});
  }
  if (const std::optional<Home> known = home(id)) return known->group;
  return ready_.contains(id) ? ready_[id] : -1;
}

void Fusion::add_pointwise(NodeId id) {
  const Node& node = graph_[id];
  int last_stored = -1;
  std::vector<NodeId> operands;  // Those that may come from registers.
  const auto visit = [&](const auto& self, NodeId input) -> void {
    const Node& operand = graph_[input = see_through(graph_, input)];
    if (operand.op == Op::repeat) {
      const NodeId narrow = see_through(graph_, operand.inputs[0]);
      const std::optional<Home> at = home(narrow);
      const Part* part = at ? &groups_[at->group].parts[at->part] : nullptr;
      if (part && part->domain == operand.shape && (part->span == operand.span || part->short_span == operand.span))
        return operands.push_back(narrow);
    }
    if (!is_inline(graph_, input)) {
      if (home(input)) return operands.push_back(input);
      last_stored = std::max(last_stored, store(input));
    } else if (operand.op == Op::apply) {
      for (const NodeId inner : operand.inputs) self(self, inner);
    } else {
      for (const NodeId inner : operand.inputs) last_stored = std::max(last_stored, store(inner));
    }
  };
  for (const NodeId input : node.inputs) visit(visit, input);

  int latest = -1;
  for (const NodeId operand : operands) latest = std::max(latest, homes_[operand].group);
  std::erase_if(operands, [&](NodeId operand) { return homes_[operand].group < latest; });
  if (enabled_ && latest > last_stored && try_join(id, latest, operands)) return;
  const Part own = node.op == Op::reduce ? Part{.domain = graph_[node.inputs[0]].shape, .span = node.span}
                                         : Part{.domain = node.shape, .rotates = node.applies(Fn::rotate)};
  if (enabled_ && std::max(latest, last_stored) + 1 < std::ssize(groups_) && try_join_last(id, own)) return;
  homes_[id] = start_group(id, own);
}

// For a node that needs nothing of that group. The set-up does without, so that it handles one weight at a time.
bool Fusion::try_join_last(NodeId id, const Part& own) {
  Group& last = groups_.back();
  if (last.first < 0 || graph_.is_constant(id)) return false;
  const Node& first = graph_[last.first];
  Part& part = last.parts[0];
  if ((first.op != Op::apply && first.op != Op::reduce) || first.length != graph_[id].length) return false;
  if (part.members.size() >= kMostMembers || part.domain != own.domain || (own.span > 0 && !part.add_span(own.span)))
    return false;
  if (own.rotates && !part.add_rotation()) return false;
  part.members.push_back(id);
  homes_[id] = {static_cast<int>(groups_.size()) - 1, 0};
  return true;
}

// A value that was rounded first is meant to go through memory.
bool Fusion::may_rotate(NodeId id, NodeId first, const Part& part) const {
  if (part.results.empty()) return true;
  if (graph_.is_constant(id) || graph_[graph_[id].inputs[0]].dtype != DType::f32 || is_short_span(part.span)) {
    return false;
  }
  const Node& maker = graph_[first];
  const std::optional<int64_t> head_dim =
      maker.op == Op::attention ? std::optional(part.domain.back() / maker.attention.heads) : std::nullopt;
  return epilogue_rotates(row_count(part.domain), head_dim);
}

bool Fusion::try_join(NodeId id, int group, std::span<const NodeId> from_registers) {
  const Node& node = graph_[id];
  std::vector<Part>& parts = groups_[group].parts;
  int index = homes_[from_registers.front()].part;
  const Shape domain = parts[index].domain;
  if (parts[index].members.size() >= kMostMembers) return false;

  if (node.op == Op::reduce) {
    const Node& first = graph_[groups_[group].first];
    const int64_t span = node.span;
    int64_t visible = span;
    if (first.op == Op::matmul) visible = epilogue_span(row_count(domain), parts[index].results.size() == 2);
    if (first.op == Op::matmul && parts[index].rotates) visible = std::max(visible, kRotatedColumns);
    if (first.op == Op::attention) visible = domain.back() / first.attention.heads;
    if (graph_[node.inputs[0]].shape != domain || span != std::min(visible, domain.back())) return false;
    if (!parts[index].add_span(span)) return false;
  } else if (node.applies(Fn::rotate)) {
    if (node.shape != domain || !may_rotate(id, groups_[group].first, parts[index])) return false;
    if (!parts[index].add_rotation()) return false;
  } else if (node.shape != domain) {
    // A function of reductions' results is the same across a span, and may stay where they are.
    const bool by_column =
        node.fn == Fn::turn_pairs || node.fn == Fn::random || std::ranges::any_of(node.inputs, [&](NodeId input) {
          const Op op = graph_[see_through(graph_, input)].op;
          return op == Op::repeat || op == Op::tile || op == Op::choose;
        });
    if (by_column || parts[index].span_of(node.shape) == 0) return false;
  }

  if (homes_[from_registers.back()].part != index) {
    // Two matmuls meet: a gated pair.
    if (parts.size() != 2 || parts[0].domain != parts[1].domain || parts[0].span + parts[1].span > 0) return false;
    parts[0].rotates |= parts[1].rotates;
    parts[0].results.push_back(parts[1].results[0]);
    parts[0].deliveries.insert(parts[0].deliveries.end(), parts[1].deliveries.begin(), parts[1].deliveries.end());
    parts[0].members.insert(parts[0].members.end(), parts[1].members.begin(), parts[1].members.end());
    for (const NodeId member : parts[1].members) homes_[member].part = 0;
    parts.pop_back();
    index = 0;
  }
  parts[index].members.push_back(id);
  homes_[id] = {group, index};
  return true;
}

void Fusion::add_matmul(NodeId id) {
  const Node& node = graph_[id];
  for (const NodeId input : node.inputs) store(input);
  std::vector<NodeId> operands = node.inputs;
  operands[1] = stack_of(graph_, operands[1]).first;
  if (node.scaled == Scaled::w) operands[2] = stack_of(graph_, operands[2]).first;
  const Part part{.domain = node.shape, .results = {id}, .members = {id}};
  const auto sibling = matmul_groups_.find(operands);
  if (enabled_ && sibling != matmul_groups_.end() && groups_[sibling->second].parts[0].results.size() == 1) {
    std::vector<Part>& parts = groups_[sibling->second].parts;
    homes_[id] = {sibling->second, static_cast<int>(parts.size())};
    parts.push_back(part);
  } else {
    homes_[id] = start_group(id, part);
    matmul_groups_[operands] = homes_[id].group;
  }
}

// Otherwise a write keeps its place in the order, behind every reader and writer of the old state.
bool Fusion::may_write_early(NodeId write, int group) const {
  const NodeId state = graph_[write].inputs[0];
  return graph_[state].op == Op::state && !read_.contains(state) &&
         graph_[groups_[group].first].length == graph_[graph_[write].inputs[1]].length;
}

void Fusion::deliver(const Delivery& delivery) {
  const NodeId value = see_through(graph_, delivery.value);
  store(value);
  std::optional<Home> at = home(value);
  const bool is_write = delivery.target >= 0 && graph_[delivery.target].op == Op::write;
  const Shape& shape = graph_[value].shape;
  const auto fits = [&](const Part& part) { return part.domain == shape || (!is_write && part.span_of(shape) > 0); };
  // Or else all the concats that take a value, such as one for each denoising step, would be in memory at once.
  const bool is_again = delivery.target >= 0 && !is_write && !joined_.insert(value).second;
  if (!enabled_ || !at || is_again || !fits(groups_[at->group].parts[at->part]) ||
      (is_write && !may_write_early(delivery.target, at->group))) {
    at = start_group(-1, {.domain = shape});
  }
  groups_[at->group].parts[at->part].deliveries.push_back(delivery);
  ready_[delivery.target] = std::max(at->group, ready_.contains(delivery.target) ? ready_[delivery.target] : -1);
}

}  // namespace tachy
