#include "capi/graph.h"

#include <algorithm>

#include "capi/call.h"
#include "engine/request/fields.h"
#include "graph/ops.h"
#include "io/hub.h"
#include "nn/operations.h"

using namespace tachy;
using namespace tachy::capi;
using nn::kMostAxes;

namespace {

constexpr size_t kMostValues = 1 << 16;
constexpr int64_t kLargestConstant = int64_t{1} << 31;

NodeId node_of(const tachy_graph& graph, tachy_value value) {
  if (value < 0 || value >= std::ssize(graph.values)) throw Error("{} is no value of this graph", value);
  return graph.values[value];
}

// Whatever needs an entry point before any is named belongs to one called "model".
Graph& with_entry(tachy_graph& graph) {
  if (graph.graph.entries().empty()) graph.graph.begin_entry("model");
  return graph.graph;
}

Value operand_of(tachy_graph& graph, tachy_value value) {
  const NodeId id = node_of(graph, value);
  if (graph.graph.is_constant(id)) return {graph.graph, id};
  if (value < graph.first_of_entry && graph.graph[id].op != Op::state) {
    throw Error("value {} belongs to an earlier entry point; pass values between entry points through a state", value);
  }
  return {with_entry(graph), id};
}

std::string named(const char* name) {
  require(name, "name");
  return name;
}

Shape read_shape(size_t rank, const int64_t* shape) {
  if (rank < 1 || rank > kMostAxes) throw Error("a shape has {} axes; expected 1 to {}", rank, kMostAxes);
  require(shape, "shape");
  return {shape, shape + rank};
}

nn::Settings read_settings(const std::vector<Field>& fields) {
  nn::Settings settings;
  for (const Field& field : fields) {
    if (settings.contains(field.key)) throw Error("the setting '{}' is given twice; expected it once", field.key);
    if (const auto* word = std::get_if<std::string_view>(&field.value)) {
      settings[field.key] = std::string(*word);
    } else {
      const std::vector<float> numbers = read_floats(numbers_of(field, 1, "text, a number or a list of numbers"));
      settings[field.key] = std::vector<double>(numbers.begin(), numbers.end());
    }
  }
  return settings;
}

tachy_status add(tachy_graph* graph, tachy_value* value, const std::function<Value()>& make) {
  return call([&] {
    require(value, "value");
    *value = -1;
    require(graph, "graph");
    if (graph->values.size() == kMostValues) throw Error("a graph may have at most {} values", kMostValues);
    graph->values.push_back(make().id());
    *value = static_cast<tachy_value>(graph->values.size() - 1);
    return Warnings{};
  });
}

}  // namespace

tachy_status tachy_graph_create(const char* weights, tachy_graph** graph) {
  return call([&] {
    require(static_cast<const void*>(graph), "graph");
    *graph = nullptr;
    auto made = std::make_unique<tachy_graph>();
    if (weights != nullptr) {
      made->weights = std::make_unique<Checkpoint>(io::require_weights(weights), io::OtherTypes::convert);
    }
    *graph = made.release();
    return Warnings{};
  });
}

void tachy_graph_free(tachy_graph* graph) { delete graph; }

tachy_status tachy_graph_entry(tachy_graph* graph, const char* name) {
  return call([&] {
    require(graph, "graph");
    if (std::ranges::count(graph->graph.entries(), named(name), &Graph::Entry::name) > 0) {
      throw Error("the graph already has an entry point '{}'", name);
    }
    graph->graph.begin_entry(name);
    graph->first_of_entry = static_cast<tachy_value>(graph->values.size());
    return Warnings{};
  });
}

tachy_status tachy_graph_input(tachy_graph* graph, const char* name, size_t rank, const int64_t* shape,
                               tachy_value* value) {
  return add(graph, value, [&] { return with_entry(*graph).input(named(name), DType::f32, read_shape(rank, shape)); });
}

tachy_status tachy_graph_integer(tachy_graph* graph, const char* name, tachy_value* value) {
  return add(graph, value, [&] { return with_entry(*graph).input(named(name), DType::i32, {1}); });
}

tachy_status tachy_graph_state(tachy_graph* graph, const char* name, int64_t rows, int64_t columns,
                               tachy_value* value) {
  return add(graph, value, [&] { return graph->graph.state(named(name), DType::f32, {1, rows, columns}); });
}

tachy_status tachy_graph_weight(tachy_graph* graph, const char* name, size_t rank, const int64_t* shape,
                                tachy_value* value) {
  return add(graph, value, [&] {
    if (!graph->weights) throw Error("there is no weight '{}', as the graph was created without weights", named(name));
    return graph->weights->load(graph->graph, named(name), read_shape(rank, shape));
  });
}

tachy_status tachy_graph_constant(tachy_graph* graph, const tachy_field* numbers, tachy_value* value) {
  return add(graph, value, [&] {
    const Field field = read_fields(numbers, 1)[0];
    const ArrayView array = numbers_of(field, kMostAxes, "at most 2^31 numbers on at most 8 axes", kLargestConstant);
    return graph->graph.tensor(
        fmt::format("value {}", graph->values.size()),
        HostTensor::from(DType::f32, array.shape.empty() ? Shape{1} : array.shape, read_floats(array)));
  });
}

tachy_status tachy_graph_apply(tachy_graph* graph, const char* operation, const tachy_value* operands,
                               size_t operand_count, const tachy_field* settings, size_t setting_count,
                               tachy_value* value) {
  return add(graph, value, [&] {
    require(operation, "operation");
    if (operand_count > 0) require(operands, "operands");
    std::vector<Value> values;
    for (const tachy_value each : std::span(operands, operand_count)) values.push_back(operand_of(*graph, each));
    return nn::operate(graph->graph, operation, values, read_settings(read_fields(settings, setting_count)));
  });
}

tachy_status tachy_graph_shape(const tachy_graph* graph, tachy_value value, size_t* rank, const int64_t** shape) {
  return call([&] {
    require(graph, "graph");
    require(rank, "rank");
    require(static_cast<const void*>(shape), "shape");
    const Shape& extents = graph->graph[node_of(*graph, value)].shape;
    *rank = extents.size();
    *shape = extents.data();
    return Warnings{};
  });
}

tachy_status tachy_graph_output(tachy_graph* graph, const char* name, tachy_value value) {
  return call([&] {
    require(graph, "graph");
    const Value result = operand_of(*graph, value);
    if (result.node().op == Op::state) throw Error("the output '{}' is a state; `read` it first", named(name));
    with_entry(*graph).output(named(name), cast(result, DType::f32));
    return Warnings{};
  });
}
