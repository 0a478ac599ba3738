#include "graph/graph.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <unordered_set>

#include "core/error.h"

namespace tachy {
namespace {

constexpr double kMostElements = 0x1p40;  // So that no count or offset overflows.

// Covers the attributes in which many nodes with the same inputs differ. It also keeps 0 and -0 apart.
size_t hash_of(const Node& node) {
  size_t hash = static_cast<size_t>(node.op) << 8 | static_cast<size_t>(node.fn);
  const auto mix = [&](size_t word) { hash = (hash ^ word) * 0x100000001B3ULL + (hash >> 29); };
  std::ranges::for_each(node.inputs, mix);
  mix(std::bit_cast<uint32_t>(node.scalar));
  mix(node.index + node.offset);
  return hash;
}

}  // namespace

Graph::Scope::Scope(Graph& graph, const std::string& name) : graph_(graph), outer_(graph.scope_) {
  const std::string path = outer_ == 0 ? name : graph.scopes_[outer_] + "/" + name;
  graph.scope_ = static_cast<int>(std::ranges::find(graph.scopes_, path) - graph.scopes_.begin());
  if (graph.scope_ == std::ssize(graph.scopes_)) graph.scopes_.push_back(path);
}

void Graph::begin_entry(const std::string& name) { entries_.push_back({.name = name}); }

Graph::Entry& Graph::current_entry() {
  if (entries_.empty()) throw Error("inputs and outputs belong to an entry point: call begin_entry first");
  return entries_.back();
}

Value Graph::input(const std::string& name, DType dtype, const Shape& shape) {
  Entry& entry = current_entry();
  if (entry.inputs.contains(name)) throw Error("entry point '{}' already has an input '{}'", entry.name, name);
  const int64_t index = std::ssize(entry.inputs);
  const Value value = add({.op = Op::input, .dtype = dtype, .shape = shape, .entry = latest_entry(), .index = index});
  entry.inputs[name] = value.id();
  return value;
}

void Graph::output(const std::string& name, Value value) {
  Entry& entry = current_entry();
  list(value.id());
  if (!entry.outputs.emplace(name, value.id()).second) {
    throw Error("entry point '{}' already has an output '{}'", entry.name, name);
  }
}

void Graph::tap(const std::string& name, Value value) {
  if (std::ranges::find(taps_, name) != taps_.end()) output(name, value);
}

Value Graph::state(const std::string& name, DType dtype, const Shape& shape) {
  const Node fresh{.op = Op::state, .dtype = dtype, .shape = shape, .index = std::ssize(states_)};
  const Node& node = states_.try_emplace(name, fresh).first->second;
  if (node.dtype != dtype || node.shape != shape) {
    throw Error("state '{}' is {} {}, not {} {}", name, to_string(node.dtype), to_string(node.shape), to_string(dtype),
                to_string(shape));
  }
  return add(node);
}

Value Graph::tensor(const std::string& name, const HostTensor& contents) {
  const auto [named, is_new] = tensor_names_.try_emplace(name, std::ssize(tensors_));
  if (is_new) tensors_.emplace_back(name, contents);
  const HostTensor& first = tensors_[named->second].second;
  return add({.op = Op::tensor, .dtype = first.dtype, .shape = first.shape, .index = named->second});
}

Value Graph::scalar(float number) { return add({.op = Op::scalar, .shape = {1}, .scalar = number}); }

Value Graph::add(Node node) {
  const size_t hash = hash_of(node);
  const auto [begin, end] = by_hash_.equal_range(hash);
  const auto twin = std::find_if(begin, end, [&](const auto& known) { return (*this)[known.second] == node; });
  const NodeId id = twin == end ? size() : twin->second;
  if (twin == end) {
    if (node.shape.empty() || std::ranges::min(node.shape) < 1) {
      throw Error("a value needs at least one dimension and one element, not shape {}", to_string(node.shape));
    }
    if (std::accumulate(node.shape.begin(), node.shape.end(), 1.0, std::multiplies()) > kMostElements) {
      throw Error("a value of shape {} has more than 2^40 elements", to_string(node.shape));
    }
    const bool constant = node.op != Op::input && node.op != Op::state &&
                          std::ranges::all_of(node.inputs, [&](NodeId input) { return is_constant(input); });
    nodes_.push_back({std::move(node), scope_, constant});
    by_hash_.emplace(hash, id);
  }
  list(id);
  return {*this, id};
}

void Graph::list(NodeId id) {
  const int64_t entry = latest_entry();
  Slot& slot = nodes_[id];
  if (slot.constant || slot.entry == entry) return;
  if (slot.node.op == Op::input && slot.node.entry != entry) {
    throw Error("entry point '{}' uses an input of '{}': pass values between them through state", entries_[entry].name,
                entries_[slot.node.entry].name);
  }
  for (const NodeId input : slot.node.inputs) list(input);
  slot.entry = entry;
  entries_[entry].nodes.push_back(id);
}

std::vector<NodeId> Graph::ancestry(NodeId id, const std::function<bool(NodeId)>& known) const {
  std::vector<NodeId> found;
  std::unordered_set<NodeId> seen;
  std::vector<std::pair<NodeId, size_t>> path{{id, 0}};  // Each with the input to visit next.
  while (!path.empty()) {
    const std::vector<NodeId>& inputs = (*this)[path.back().first].inputs;
    if (path.back().second == inputs.size()) {
      found.push_back(path.back().first);
      path.pop_back();
    } else if (const NodeId input = inputs[path.back().second++];
               !(known && known(input)) && seen.insert(input).second) {
      path.emplace_back(input, 0);
    }
  }
  return found;
}

Graph Graph::rewrite(const Rule& rule) const {
  Graph result;
  result.tensors_ = tensors_;
  result.scopes_ = scopes_;
  std::vector<NodeId> replacement(nodes_.size(), -1);

  // Constants are replaced when first read, so those that nothing reads stay behind.
  const auto is_done = [&](NodeId id) { return replacement[id] >= 0 || !is_constant(id); };
  const auto replace = [&](NodeId last) {
    for (const NodeId id : ancestry(last, is_done)) {
      Node node = (*this)[id];
      for (NodeId& input : node.inputs) input = replacement[input];
      if (node.length) node.length->counts = replacement[node.length->counts];
      result.scope_ = nodes_[id].scope;
      const std::optional<Value> value = rule(result, std::move(node), id);
      replacement[id] = value ? value->id() : -1;
    }
    return replacement[last];
  };
  for (const Entry& entry : entries_) {
    result.begin_entry(entry.name);
    result.current_entry().inputs = entry.inputs;  // So that a new input is numbered after them.
    for (const NodeId id : entry.nodes) replace(id);
    for (const auto& [name, id] : entry.inputs) result.current_entry().inputs[name] = replacement[id];
    for (const auto& [name, id] : entry.outputs) {
      result.output(name, {result, replacement[id] < 0 ? replace(id) : replacement[id]});
    }
  }
  return result;
}

}  // namespace tachy
