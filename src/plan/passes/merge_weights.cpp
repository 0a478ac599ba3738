#include <algorithm>
#include <list>
#include <map>
#include <tuple>

#include "graph/ops.h"
#include "plan/passes.h"

namespace tachy {
namespace {

// A larger stack would save nothing next to the time that it takes to read, and loading would hold it twice.
constexpr int64_t kLargestStack = int64_t{1} << 29;

// A constant of `graph`, built again in `into`; equal nodes being one, this finds it if it is there.
Value copy_constant(const Graph& graph, NodeId id, Graph& into) {
  std::map<NodeId, Value> copies;
  for (const NodeId each : graph.ancestry(id)) {
    Node node = graph[each];
    for (NodeId& input : node.inputs) input = copies[input].id();
    copies[each] = into.add(std::move(node));
  }
  return copies[id];
}

bool is_stored_int8(const Node& w) { return w.op == Op::tensor && w.dtype == DType::i8; }

// A step rounds what it copies, and would turn a checkpoint's int8 -128 into -127. The host stacks those.
Value stack(const std::vector<Value>& parts) {
  Graph& graph = parts.front().graph();
  const auto codes_of = [&](Value part) { return graph.contents(part.node()).as<int8_t>(); };
  const auto has_lowest = [&](Value part) { return std::ranges::count(codes_of(part), INT8_MIN) > 0; };
  if (!is_stored_int8(parts.front().node()) || std::ranges::none_of(parts, has_lowest)) return concat(parts, 0);
  std::string name;
  std::vector<int8_t> codes;
  for (const Value part : parts) {
    name += graph.name_of(part.node()) + " + ";
    codes.insert(codes.end(), codes_of(part).begin(), codes_of(part).end());
  }
  const Shape shape{std::ssize(codes) / parts.front().dim(1), parts.front().dim(1)};
  return graph.tensor(name, HostTensor::from(DType::i8, shape, std::move(codes)));
}

}  // namespace

Graph merge_weights(const Graph& graph) {
  const auto can_merge = [&](NodeId id) {
    return graph[id].op == Op::matmul && !graph.is_constant(id) && graph.is_constant(graph[id].inputs[1]);
  };
  const auto family_of = [&](NodeId id) {
    const Node& w = graph[graph[id].inputs[1]];
    return std::tuple(graph[id].inputs[0], w.dtype, is_stored_int8(w), graph[id].scaled, graph[id].span);
  };
  struct Stack {
    std::vector<NodeId> matmuls;
    int64_t elements = 0;
  };
  std::map<decltype(family_of(0)), std::list<Stack>> families;
  std::vector<const Stack*> stack_of(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!can_merge(id)) continue;
    std::list<Stack>& own = families[family_of(id)];
    const int64_t elements = element_count(graph[graph[id].inputs[1]].shape);
    if (own.empty() || own.back().elements + elements > kLargestStack) own.emplace_back();
    own.back().matmuls.push_back(id);
    own.back().elements += elements;
    stack_of[id] = &own.back();
  }

  std::map<std::vector<NodeId>, Value> stacks;
  return graph.rewrite([&](Graph& into, Node node, NodeId id) {
    if (!can_merge(id) || stack_of[id]->matmuls.size() == 1) return into.add(std::move(node));
    const std::vector<NodeId>& family = stack_of[id]->matmuls;
    int64_t first = 0;
    for (auto sibling = family.begin(); *sibling != id; ++sibling) first += graph[*sibling].shape.back();
    for (size_t operand = 1; operand <= (node.scaled == Scaled::w ? 2 : 1); ++operand) {
      std::vector<NodeId> members(family.size());
      std::ranges::transform(family, members.begin(), [&](NodeId sibling) { return graph[sibling].inputs[operand]; });
      if (!stacks.contains(members)) {
        std::vector<Value> parts(members.size());
        std::ranges::transform(members, parts.begin(), [&](NodeId part) { return copy_constant(graph, part, into); });
        stacks[members] = stack(parts);
      }
      node.inputs[operand] = slice(stacks[members], 0, first, first + node.shape.back()).id();
    }
    return into.add(std::move(node));
  });
}

}  // namespace tachy
