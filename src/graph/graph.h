// The graph that a model is written into. `graph/ops.h` has the functions that build it.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "core/tensor.h"
#include "graph/functions.h"

namespace tachy {

enum class Op : uint8_t {
  // Leaves.
  scalar,  // `number`.
  tensor,  // ints: its index among the graph's tensors.
  input,   // ints: its entry point, its index there.
  state,   // ints: its index among the graph's states.
  // A window on the memory of its input. ints: the offset, then a stride for each dimension.
  view,
  // A matrix that only matmuls read. inputs: the stack of matrices, each row's group. ints: the rows of a tile.
  select,
  // Rows that only matmuls read, each made of several of its input's. ints: how far down each of those lies.
  unfold,
  // Evaluated inside whichever pointwise op reads them.
  repeat,   // ints: how many neighbouring columns each of the input's becomes.
  tile,     // The input's columns, again and again.
  row_sum,  // Of a short row.
  choose,   // inputs: table, indices.
  pick,     // inputs: x, indices.
  // Computed.
  apply,   // `fn`, with NumPy's broadcasting. ints, of a cast to e4m3: perhaps the site whose saturation it reports.
  reduce,  // `reduction`. ints: how many columns become one.
  gather,  // inputs: table, indices.
  concat,  // ints: the axis.
  write,   // inputs: state, rows, counts. ints: the base added to the counts. Its value is the updated state.
  matmul,  // inputs: x, w, perhaps scales. ints: the columns that a scale covers; 0 if they are x's, 1 if w's.
  // inputs: queries, then keys and values of each segment. ints: heads, key heads. `number`: the scale. If causal, the
  // one segment is followed by the position and perhaps two codebooks, and the ints by the window. Or else it may
  // be followed by a bias.
  attention,
  resize,   // inputs: pixels, frames. ints: whether to centre. `number`: the border.
  routine,  // `routine`. ints: its sizes.
};

using NodeId = int32_t;

// Of a value shaped [batch, rows, columns], sequence b has `base + counts[b]` true rows; the rest is padding.
struct RowCount {
  NodeId counts = -1;  // An i32 input [batch].
  int64_t base = 0;

  bool operator==(const RowCount&) const = default;
};

struct Node {
  Op op = Op::scalar;
  DType dtype = DType::f32;
  Shape shape;
  std::vector<NodeId> inputs;
  std::vector<int64_t> ints;
  float number = 0;
  float softcap = 0;  // Of an attention.
  Fn fn{};
  Reduction reduction{};
  Routine routine{};
  std::optional<RowCount> length;

  bool operator==(const Node&) const = default;
  [[nodiscard]] bool has_weight_scales() const { return op == Op::matmul && inputs.size() == 3 && ints[1] == 1; }
  [[nodiscard]] bool is_causal() const { return op == Op::attention && ints.size() == 3; }
  [[nodiscard]] bool is_biased() const { return op == Op::attention && !is_causal() && inputs.size() == 4; }
};

class Graph;

// A handle to a node.
class Value {
 public:
  Value() = default;
  Value(Graph& graph, NodeId id) : graph_(&graph), id_(id) {}

  [[nodiscard]] Graph& graph() const { return *graph_; }
  [[nodiscard]] NodeId id() const { return id_; }
  [[nodiscard]] const Node& node() const;
  [[nodiscard]] Value input(size_t index) const { return {*graph_, node().inputs.at(index)}; }
  [[nodiscard]] DType dtype() const { return node().dtype; }
  [[nodiscard]] const Shape& shape() const { return node().shape; }
  [[nodiscard]] int64_t rank() const { return std::ssize(shape()); }
  // Negative axes count from the end.
  [[nodiscard]] int64_t dim(int64_t axis) const { return shape().at(axis < 0 ? axis + rank() : axis); }

 private:
  Graph* graph_ = nullptr;
  NodeId id_ = -1;
};

// Nodes stand after their inputs, and equal nodes are one node: entry points share what they derive from weights.
class Graph {
 public:
  struct Entry {
    std::string name;
    std::map<std::string, NodeId> inputs;
    std::map<std::string, NodeId> outputs;
    std::vector<NodeId> nodes;  // Every one built for it that depends on a request, needed or not, in order.
  };

  // Names the nodes built during its life, for plans and profiles. Scopes nest: "expert/mlp".
  class Scope {
   public:
    Scope(Graph& graph, const std::string& name);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope() { graph_.scope_ = outer_; }

   private:
    Graph& graph_;
    int outer_;
  };

  // Values passed to `tap` under one of these names become outputs, to compare with a reference layer by layer.
  explicit Graph(std::vector<std::string> taps = {}) : taps_(std::move(taps)) {}

  // Starts an entry point; inputs and outputs belong to the latest.
  void begin_entry(const std::string& name);
  Value input(const std::string& name, DType dtype, const Shape& shape);
  void output(const std::string& name, Value value);
  void tap(const std::string& name, Value value);

  // Memory that starts as zeros and outlives a call, shared by all entry points that name it.
  Value state(const std::string& name, DType dtype, const Shape& shape);
  // A weight or a table. A name stands for the first tensor given under it.
  Value tensor(const std::string& name, const HostTensor& contents);
  Value scalar(float number);

  // For `graph/ops.h` and the passes, which check shapes first.
  Value add(Node node);

  [[nodiscard]] NodeId size() const { return static_cast<NodeId>(nodes_.size()); }
  [[nodiscard]] const Node& operator[](NodeId id) const { return nodes_[id].node; }
  // Whether the node depends on no input and no state.
  [[nodiscard]] bool is_constant(NodeId id) const { return nodes_[id].constant; }
  [[nodiscard]] bool is_convolution(NodeId id) const {
    return (*this)[id].op == Op::matmul && (*this)[(*this)[id].inputs[0]].op == Op::unfold;
  }
  [[nodiscard]] const std::string& scope_of(NodeId id) const { return scopes_[nodes_[id].scope]; }
  [[nodiscard]] const HostTensor& contents(const Node& tensor) const { return tensors_[tensor.ints.at(0)].second; }
  [[nodiscard]] const std::string& name_of(const Node& tensor) const { return tensors_[tensor.ints.at(0)].first; }
  [[nodiscard]] const std::vector<Entry>& entries() const { return entries_; }

  // The node and all that it is made from, each once and after its inputs, without looking at or past those `known`.
  [[nodiscard]] std::vector<NodeId> ancestry(NodeId id, const std::function<bool(NodeId)>& known = {}) const;

  // A new graph in which each node is replaced by `rule(new graph, the node with its inputs replaced, its old id)`.
  // A rule drops a node, which nothing kept may read, by returning no value. It may add inputs and outputs.
  using Rule = std::function<std::optional<Value>(Graph&, Node, NodeId)>;
  [[nodiscard]] Graph rewrite(const Rule& rule) const;

 private:
  struct Slot {
    Node node;
    int scope = 0;
    bool constant = false;
    int entry = -1;  // The latest that lists it.
  };

  Entry& current_entry();
  // Adds the node to the current entry point, after any of its inputs that it lacks.
  void list(NodeId id);

  std::deque<Slot> nodes_;  // A deque, so that references to nodes survive additions.
  std::unordered_multimap<size_t, NodeId> by_hash_;
  std::vector<Entry> entries_;
  std::vector<std::pair<std::string, HostTensor>> tensors_;
  std::unordered_map<std::string, int64_t> tensor_names_;
  std::map<std::string, Node> states_;
  std::vector<std::string> taps_;
  std::vector<std::string> scopes_{""};
  int scope_ = 0;
};

inline const Node& Value::node() const { return (*graph_)[id_]; }

}  // namespace tachy
