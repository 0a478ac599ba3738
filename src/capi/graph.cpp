#include "capi/graph.h"

#include "capi/call.h"
#include "capi/fields.h"
#include "engine/fields.h"
#include "graph/ops.h"
#include "io/hub.h"
#include "nn/operations.h"

using namespace tachy;
using namespace tachy::capi;

namespace {

constexpr size_t kMostValues = 1 << 16;
constexpr size_t kMostAxes = nn::OperationCall::kMostAxes;
constexpr int64_t kLargestConstant = int64_t{1} << 31;

NodeId node_of(const tachy_graph& graph, tachy_value value) {
  if (value < 0 || value >= std::ssize(graph.values)) throw Error("{} is no value of this graph", value);
  return graph.values[value];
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
    made->graph.begin_entry("model");
    if (weights != nullptr) {
      const std::filesystem::path file = io::require_weights(weights);
      io::Tensors tensors = io::read_weights(file, io::OtherTypes::convert);
      for (auto& [name, tensor] : tensors) tensor.shape.resize(std::max<size_t>(tensor.shape.size(), 1), 1);
      made->weights = std::make_unique<StoredWeights>(file, std::move(tensors));
    }
    *graph = made.release();
    return Warnings{};
  });
}

void tachy_graph_free(tachy_graph* graph) { delete graph; }

tachy_status tachy_graph_input(tachy_graph* graph, const char* name, size_t rank, const int64_t* shape,
                               tachy_value* value) {
  return add(graph, value, [&] {
    require(name, "name");
    return graph->graph.input(name, DType::f32, read_shape(rank, shape));
  });
}

tachy_status tachy_graph_weight(tachy_graph* graph, const char* name, size_t rank, const int64_t* shape,
                                tachy_value* value) {
  return add(graph, value, [&] {
    require(name, "name");
    if (!graph->weights) throw Error("there is no weight '{}', as the graph was created without weights", name);
    return graph->weights->load(graph->graph, name, read_shape(rank, shape));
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
    for (const tachy_value each : std::span(operands, operand_count)) {
      values.emplace_back(graph->graph, node_of(*graph, each));
    }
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
    require(name, "name");
    graph->graph.output(name, cast({graph->graph, node_of(*graph, value)}, DType::f32));
    return Warnings{};
  });
}
