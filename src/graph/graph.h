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

// Each op's comment names its inputs, if it has several, and its attributes in `Node`.
enum class Op : uint8_t {
  // Leaves.
  scalar,  // `scalar`.
  tensor,  // `index` among the graph's tensors.
  input,   // `index` among the inputs of `entry`.
  state,   // `index` among the graph's states.
  // Read in place.
  view,    // `offset` and `strides` in its input's memory.
  select,  // A matrix for each `tile` rows, which only matmuls read. Inputs: the stack of matrices, each row's group.
  unfold,  // Each row is its input's rows at `taps`, side by side. Only matmuls read it.
  // Evaluated inside whichever pointwise op reads them.
  repeat,   // Each column `span` times.
  tile,     // The input's columns, again and again.
  row_sum,  // Of a short row.
  choose,   // Inputs: table, indices.
  pick,     // Inputs: x, indices.
  // Computed.
  apply,      // `fn`, with NumPy's broadcasting. A cast to e4m3 may report saturation for a `watched_site`.
  reduce,     // `reduction` of each `span` columns.
  gather,     // Inputs: table, indices.
  concat,     // Along `axis`.
  write,      // The state, updated from row `offset + counts[b]` on. Inputs: state, rows, counts.
  matmul,     // Inputs: x, w, then a scale for each `span` columns of the operands that are `scaled`.
  attention,  // `attention`. Inputs: queries, each segment's keys and values, then a bias or a position and codebooks.
  resize,     // `border`. Inputs: pixels, frames.
  routine,    // `routine`, with `sizes`.
};

enum class Scaled : uint8_t { neither, x, w, both };

struct AttentionAttributes {
  int64_t heads = 1;
  int64_t kv_heads = 1;
  size_t segments = 1;
  float scale = 1;
  float softcap = 0;
  bool biased = false;
  bool triangular = false;
  std::optional<int64_t> causal_window;

  bool operator==(const AttentionAttributes&) const = default;
  // How many inputs are queries, keys or values.
  [[nodiscard]] size_t operands() const { return 1 + 2 * segments; }
};

// What surrounds a scaled frame.
struct Border {
  float value = 0;
  bool centred = true;  // Or else all of it lies above and to the left.

  bool operator==(const Border&) const = default;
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
  std::optional<RowCount> length;

  // Attributes. Those that its op does not name keep their defaults, so that equal nodes compare equal.
  float scalar = 0;
  int64_t entry = 0;
  int64_t index = 0;
  int64_t offset = 0;
  Shape strides;
  int64_t axis = 0;
  int64_t span = 0;
  int64_t tile = 0;
  std::vector<int64_t> taps;
  Fn fn{};
  std::optional<int64_t> watched_site;
  Reduction reduction{};
  Scaled scaled = Scaled::neither;
  AttentionAttributes attention;
  Border border;
  Routine routine{};
  RoutineSizes sizes;

  bool operator==(const Node&) const = default;
  [[nodiscard]] bool applies(Fn function) const { return op == Op::apply && fn == function; }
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
  [[nodiscard]] Op op() const { return node().op; }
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
  [[nodiscard]] const HostTensor& contents(const Node& tensor) const { return tensors_[tensor.index].second; }
  [[nodiscard]] const std::string& name_of(const Node& tensor) const { return tensors_[tensor.index].first; }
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
    int64_t entry = -1;  // The latest that lists it.
  };

  [[nodiscard]] int64_t latest_entry() const { return std::ssize(entries_) - 1; }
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
