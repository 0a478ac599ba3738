#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <mutex>
#include <ranges>

#include "capi/call.h"
#include "capi/fields.h"
#include "capi/graph.h"
#include "capi/loaded.h"
#include "engine/fields.h"
#include "engine/ports.h"
#include "nn/operations.h"

using namespace tachy;
using namespace tachy::capi;

namespace {

struct Array {
  std::string name;
  Shape shape;
  Shape strides;  // In bytes.
  std::vector<float> values;
};

// A leading axis of one may be there or not.
std::vector<float> read_input(const Field& field, const Shape& shape) {
  const std::string expected = fmt::format("numbers {}", to_string(shape));
  const ArrayView array = squeeze_to(numbers_of(field, shape.size(), expected, element_count(shape)), 0);
  if (array.shape != squeeze_to({array.type, shape}, 0).shape) throw unexpected(field, expected);
  return read_floats(array);
}

// A request's fields, by the input that each fills. Only integer inputs have a value.
using Given = std::map<NodeId, std::pair<std::string, int32_t>>;

int64_t true_rows(const Node& node, const Given& given) {
  return node.length ? node.length->base + given.at(node.length->counts).second : node.shape[1];
}

// Kernels would clamp a length that is too large, and wrap around at a state's end.
void check_rows(const Graph& graph, const Node& node, const Given& given) {
  if (node.length) {
    const auto& [name, length] = given.at(node.length->counts);
    const int64_t bound = node.shape[1] - node.length->base;
    if (length < 1 || length > bound) throw Error("'{}' is {}; expected a length from 1 to {}", name, length, bound);
  }
  if (node.op != Op::write && !node.attention.causal_window) return;
  const auto& [name, position] = given.at(node.inputs.back());
  const int64_t rows = true_rows(node.op == Op::attention ? node : graph[node.inputs[1]], given);
  const int64_t capacity = graph[node.inputs[node.op == Op::attention ? 1 : 0]].shape[1];
  if (position + rows > capacity) {
    throw Error("'{}' is {}, and {} rows from there pass the end of a state of {}", name, position, rows, capacity);
  }
}

void expect_results(const Graph& graph) {
  if (graph.entries().empty()) throw Error("the graph has no output; name one first");
  for (const Graph::Entry& entry : graph.entries()) {
    const bool writes = std::ranges::any_of(entry.nodes, [&](NodeId id) { return graph[id].op == Op::write; });
    if (entry.outputs.empty() && !writes) throw Error("entry point '{}' has no output and writes no state", entry.name);
  }
}

Warnings unused_weights(const tachy_graph& graph) {
  const std::vector<std::string> names = graph.weights ? graph.weights->unasked() : std::vector<std::string>();
  if (names.empty()) return {};
  return {fmt::format("the graph leaves out {} of its weights' tensors, such as {}", names.size(), names[0])};
}

}  // namespace

struct tachy_model {
 public:
  tachy_model(const Graph& graph, const EngineOptions& options)
      : graph_(graph), engine_([&] { return graph; }, options, no_progress) {}

  // Without a name, runs the only entry point. A request that is refused leaves the states as they were.
  std::vector<Array> run(const char* entry_name, const std::vector<Field>& fields) {
    const size_t index = find_entry(entry_name);
    const Graph::Entry& entry = graph_.entries()[index];
    const Ports ports{engine_.plan().entries[index], engine_.executor()};
    const std::lock_guard turn(mutex_);
    Given given;
    for (const Field& field : fields) {
      if (!entry.inputs.contains(field.key)) throw Error("entry point '{}' has no input '{}'", entry.name, field.key);
      const NodeId id = entry.inputs.at(field.key);
      if (given.contains(id)) throw Error("the request has '{}' twice; expected it once", field.key);
      given[id] = {field.key, graph_[id].dtype == DType::i32 ? natural_of(field, nn::kLargestSize) : 0};
      if (graph_[id].dtype == DType::f32) ports.write(field.key, read_input(field, graph_[id].shape));
    }
    for (const auto& [name, id] : entry.inputs) {
      if (!given.contains(id) && name != nn::kFirstRow) throw Error("the request has no '{}'", name);
      if (graph_[id].dtype == DType::i32) ports.write(name, std::array{given[id].second});
    }
    for (const NodeId id : entry.nodes) check_rows(graph_, graph_[id], given);
    ports.executor.run(index);
    std::vector<Array> outputs;
    for (const auto& [name, id] : entry.outputs) {
      Shape shape = graph_[id].shape;
      if (graph_[id].length) shape[1] = true_rows(graph_[id], given);
      Array& output = outputs.emplace_back(name, shape, dense_strides(shape));
      output.values.resize(element_count(shape));
      for (int64_t& stride : output.strides) stride *= sizeof(float);
      ports.read(name, std::span(output.values));
    }
    return outputs;
  }

 private:
  [[nodiscard]] size_t find_entry(const char* name) const {
    const auto names = graph_.entries() | std::views::transform(&Graph::Entry::name);
    if (name == nullptr && names.size() > 1) throw Error("name one of the entry points {}", fmt::join(names, ", "));
    const auto found = name == nullptr ? names.begin() : std::ranges::find(names, name);
    if (found != names.end()) return found - names.begin();
    throw Error("the model has no entry point '{:.40}'; expected one of {}", name, fmt::join(names, ", "));
  }

  Graph graph_;
  Engine engine_;
  std::mutex mutex_;
};

tachy_status tachy_model_compile(const tachy_graph* graph, const char* const* options, tachy_model** model) {
  return call([&] {
    require(static_cast<const void*>(model), "model");
    *model = nullptr;
    require(graph, "graph");
    const Options chosen = read_options(options, {}, "a model");
    expect_results(graph->graph);
    const Warnings warnings = unused_weights(*graph);
    for (Notices notices(chosen); const std::string& warning : warnings) notices.show("warning", warning);
    *model = new tachy_model(graph->graph, engine_options(chosen));
    return warnings;
  });
}

void tachy_model_free(tachy_model* model) {
  if (!is_forked()) delete model;
}

tachy_status tachy_model_run(tachy_model* model, const tachy_field* fields, size_t field_count,
                             const tachy_field** outputs, size_t* output_count) {
  return tachy_model_run_entry(model, nullptr, fields, field_count, outputs, output_count);
}

tachy_status tachy_model_run_entry(tachy_model* model, const char* entry, const tachy_field* fields, size_t field_count,
                                   const tachy_field** outputs, size_t* output_count) {
  thread_local std::vector<Array> last;
  thread_local std::vector<tachy_field> described;
  return call([&] {
    require(static_cast<const void*>(outputs), "outputs");
    require(output_count, "output_count");
    *output_count = 0;
    require(model, "model");
    last = model->run(entry, read_fields(fields, field_count));
    described.clear();
    for (const auto& [name, shape, strides, values] : last) {
      described.push_back({name.c_str(), TACHY_FLOAT32, values.data(), shape.size(), shape.data(), strides.data()});
    }
    *outputs = described.data();
    *output_count = described.size();
    return Warnings{};
  });
}
