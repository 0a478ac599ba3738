// The C++17 interface for writing a model of your own. docs/reference/operations.md lists what it can be made of.
#pragma once

#include <tachy/graph.h>

#include <tachy/tachy.hpp>

namespace tachy {
inline namespace v1 {

// {"stride", 2}, {"axes", {0, 2, 1}} or {"mode", "bilinear"}.
class Setting {
 public:
  template <class Number, class = std::enable_if_t<std::is_arithmetic_v<Number>>>
  Setting(const std::string& name, Number number) {
    field_.set(name, number);
  }
  Setting(const std::string& name, std::initializer_list<int64_t> numbers) : Setting(name, Shape(numbers)) {}
  Setting(const std::string& name, const Shape& numbers) { field_.set(name, numbers); }
  Setting(const std::string& name, std::string_view word) { field_.set(name, word); }

  // For the C interface. It points into this setting.
  [[nodiscard]] tachy_field field() const { return field_.fields().front(); }

 private:
  Request field_;
};

class Value;
class Integer;
class State;

// A model being written. Writing it computes nothing. Copies are the same graph.
class Graph {
 public:
  Graph() : Graph(create(nullptr)) {}
  // As `tachy_graph_create`.
  explicit Graph(const std::string& weights) : Graph(create(weights.c_str())) {}

  // As `tachy_graph_entry`: what is written from here on belongs to this entry point.
  void entry(const std::string& name) const { detail::check(tachy_graph_entry(handle(), name.c_str())); }

  [[nodiscard]] Value input(const std::string& name, const Shape& shape) const;
  [[nodiscard]] Integer integer(const std::string& name) const;
  [[nodiscard]] State state(const std::string& name, int64_t rows, int64_t columns) const;
  [[nodiscard]] Value weight(const std::string& name, const Shape& shape) const;
  // Row-major; without a shape, one row.
  [[nodiscard]] Value constant(const std::vector<float>& numbers, const Shape& shape = {}) const;
  // An operation by name. <tachy/operations.hpp> has a typed function for each, which calls this.
  [[nodiscard]] Value apply(const std::string& operation, const std::vector<Value>& operands,
                            const std::vector<Setting>& settings = {}) const;
  void output(const std::string& name, const Value& value) const;

  [[nodiscard]] tachy_graph* handle() const { return graph_.get(); }

 private:
  explicit Graph(std::shared_ptr<tachy_graph> graph) : graph_(std::move(graph)) {}

  static std::shared_ptr<tachy_graph> create(const char* weights) {
    tachy_graph* graph = nullptr;
    detail::check(tachy_graph_create(weights, &graph));
    return {graph, tachy_graph_free};
  }

  template <class Function, class... Arguments>
  Value make(Function function, Arguments... arguments) const;
  [[nodiscard]] tachy_value own(const Value& value) const;

  std::shared_ptr<tachy_graph> graph_;
};

// An array of float32 in a graph, which it keeps alive.
class Value {
 public:
  [[nodiscard]] const Graph& graph() const { return graph_; }

  [[nodiscard]] Shape shape() const {
    size_t rank = 0;
    const int64_t* extents = nullptr;
    detail::check(tachy_graph_shape(graph_.handle(), id_, &rank, &extents));
    return {extents, extents + rank};
  }

  // An operation on this value alone: x.then("layer_norm", {{"epsilon", 1e-6}}).
  [[nodiscard]] Value then(const std::string& operation, const std::vector<Setting>& settings = {}) const {
    return graph_.apply(operation, {*this}, settings);
  }

  // With NumPy's broadcasting.
  Value operator+(const Value& other) const { return graph_.apply("add", {*this, other}); }
  Value operator-(const Value& other) const { return graph_.apply("subtract", {*this, other}); }
  Value operator*(const Value& other) const { return graph_.apply("multiply", {*this, other}); }
  Value operator/(const Value& other) const { return graph_.apply("divide", {*this, other}); }
  Value operator+(float number) const { return *this + graph_.constant({number}); }
  Value operator-(float number) const { return *this - graph_.constant({number}); }
  Value operator*(float number) const { return *this * graph_.constant({number}); }
  Value operator/(float number) const { return *this / graph_.constant({number}); }

 private:
  friend class Graph;
  Value(Graph graph, tachy_value id) : graph_(std::move(graph)), id_(id) {}

  Graph graph_;
  tachy_value id_;
};

// An integer that arrives with each request, such as a length or a position. In arithmetic it is a value of shape [1].
class Integer : public Value {
  friend class Graph;
  explicit Integer(Value value) : Value(std::move(value)) {}
};

// Memory [1, rows, columns] that starts as zeros, lasts from one run to the next, and is shared by all entry points.
class State {
 public:
  // For `Graph::apply`.
  [[nodiscard]] const Value& operand() const { return operand_; }

 private:
  friend class Graph;
  explicit State(Value operand) : operand_(std::move(operand)) {}

  Value operand_;
};

template <class Function, class... Arguments>
Value Graph::make(Function function, Arguments... arguments) const {
  tachy_value id = 0;
  detail::check(function(handle(), arguments..., &id));
  return {*this, id};
}

inline tachy_value Graph::own(const Value& value) const {
  if (value.graph_.handle() != handle()) throw Error("a value belongs to another graph");
  return value.id_;
}

inline Value Graph::input(const std::string& name, const Shape& shape) const {
  return make(tachy_graph_input, name.c_str(), shape.size(), shape.data());
}

inline Integer Graph::integer(const std::string& name) const {
  return Integer(make(tachy_graph_integer, name.c_str()));
}

inline State Graph::state(const std::string& name, int64_t rows, int64_t columns) const {
  return State(make(tachy_graph_state, name.c_str(), rows, columns));
}

inline Value Graph::weight(const std::string& name, const Shape& shape) const {
  return make(tachy_graph_weight, name.c_str(), shape.size(), shape.data());
}

inline Value Graph::constant(const std::vector<float>& numbers, const Shape& shape) const {
  const auto count = static_cast<int64_t>(numbers.size());
  const tachy_field field{"constant", TACHY_FLOAT32, numbers.data(), 1, &count, nullptr};
  const Value row = make(tachy_graph_constant, &field);
  return shape.empty() ? row : row.then("reshape", {{"shape", shape}});
}

inline Value Graph::apply(const std::string& operation, const std::vector<Value>& operands,
                          const std::vector<Setting>& settings) const {
  std::vector<tachy_value> ids(operands.size());
  for (size_t i = 0; i < ids.size(); ++i) ids[i] = own(operands[i]);
  std::vector<tachy_field> fields(settings.size());
  for (size_t i = 0; i < fields.size(); ++i) fields[i] = settings[i].field();
  return make(tachy_graph_apply, operation.c_str(), ids.data(), ids.size(), fields.data(), fields.size());
}

inline void Graph::output(const std::string& name, const Value& value) const {
  detail::check(tachy_graph_output(handle(), name.c_str(), own(value)));
}

inline Model::Model(const Graph& graph, const std::vector<std::string>& options)
    : model_(detail::load(tachy_model_compile, graph.handle(), options), tachy_model_free) {}

inline Results Model::run(const std::string& entry, const Request& request) const {
  return answer(request,
                [&](auto... arguments) { return tachy_model_run_entry(model_.get(), entry.c_str(), arguments...); });
}

}  // namespace v1
}  // namespace tachy
