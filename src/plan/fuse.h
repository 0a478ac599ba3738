// Decides which nodes share a step.
//
// A matmul, an attention, or any op that fits nowhere else starts a group. A pointwise op or a reduction joins the
// group of its latest operand, if it can take that operand from registers. All its other operands are then ready, so
// the groups run in the order in which they were started. One that cannot may still join the last group, if that is a
// program over the same rows.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "graph/graph.h"

namespace tachy {

class Fusion {
 public:
  // A value that goes to a place other than its own buffer.
  struct Delivery {
    NodeId value = -1;
    NodeId target = -1;  // A concat or a write; or, with -1, the entry point's output of that value.
    int64_t start = 0;   // Along a concat's axis.
  };

  // Becomes one Program.
  struct Part {
    Shape domain;
    int64_t span = 0;
    std::vector<NodeId> results;  // The matmuls or the attention whose epilogue it is.
    std::vector<NodeId> members;
    std::vector<Delivery> deliveries;
    int64_t short_span = 0;  // If there are two.
    bool rotates = false;

    // The span that a value of this shape has one column for, or 0.
    [[nodiscard]] int64_t span_of(const Shape& shape) const;
    // Whether a Program of its own could also reduce so many columns; if so, it now does.
    bool add_span(int64_t columns);
    // The same for a rotation.
    bool add_rotation();
  };

  // Becomes one Step. Only matmuls have several parts.
  struct Group {
    NodeId first = -1;  // None, if the group only copies.
    std::vector<Part> parts;
  };

  struct Home {
    int group = -1;
    int part = 0;

    bool operator==(const Home&) const = default;
  };

  // Groups `nodes`, in their order; whatever else they read is in memory by then. Unless `enabled`, none is joined.
  Fusion(const Graph& graph, std::span<const NodeId> nodes, std::span<const NodeId> outputs, bool enabled);

  [[nodiscard]] const std::vector<Group>& groups() const { return groups_; }
  // The part that has the node in its registers, if any.
  [[nodiscard]] std::optional<Home> home(NodeId id) const;
  [[nodiscard]] bool computes(NodeId id) const { return homes_.contains(id) || ready_.contains(id); }

 private:
  void add_pointwise(NodeId id);
  void add_matmul(NodeId id);
  void deliver(const Delivery& delivery);
  [[nodiscard]] bool may_write_early(NodeId write, int group) const;
  Home start_group(NodeId first, Part part);
  bool try_join(NodeId id, int group, std::span<const NodeId> from_registers);
  bool try_join_last(NodeId id, const Part& own);
  [[nodiscard]] bool may_rotate(NodeId id, NodeId first, const Part& part) const;
  int store(NodeId id);

  const Graph& graph_;
  bool enabled_;
  std::vector<Group> groups_;
  std::unordered_map<NodeId, Home> homes_;
  std::unordered_map<NodeId, int> ready_;  // The group after which a node without a home is in memory.
  std::map<std::vector<NodeId>, int> matmul_groups_;
  std::unordered_set<NodeId> read_;    // By the nodes so far.
  std::unordered_set<NodeId> joined_;  // By the concats so far.
};

// Skips a view that changes nothing but the length.
NodeId see_through(const Graph& graph, NodeId id);
// Whether the node is so cheap that each reader evaluates it again.
bool is_inline(const Graph& graph, NodeId id);
// Whether the epilogue of a matmul, or of an attention with such heads, rotates. With many rows that would hold up the
// tensor cores, and so would the scales of short spans in the matmul that follows.
bool epilogue_rotates(int64_t rows, std::optional<int64_t> head_dim);
// The matrix that `w` is a run of whole rows of, and the first of those rows.
std::pair<NodeId, int64_t> stack_of(const Graph& graph, NodeId w);

}  // namespace tachy
