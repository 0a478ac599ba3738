#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <mutex>
#include <ranges>

#include "capi/call.h"
#include "capi/graph.h"
#include "capi/loaded.h"
#include "engine/ports.h"
#include "engine/request/fields.h"
#include "nn/operations.h"

using namespace tachy;
using namespace tachy::capi;

namespace {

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

class Compiled {
 public:
  Compiled(const Graph& graph, const EngineOptions& options)
      : graph_(graph), engine_([&] { return graph; }, options, no_progress) {}

  // Without a name, runs the only entry point. A request that is refused leaves the states as they were.
  std::vector<Field> run(const char* entry_name, const std::vector<Field>& fields) {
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
    std::vector<Field> outputs;
    for (const auto& [name, id] : entry.outputs) {
      Shape shape = graph_[id].shape;
      if (graph_[id].length) shape[1] = true_rows(graph_[id], given);
      std::vector<float> values(element_count(shape));
      ports.read(name, std::span(values));
      outputs.push_back(float_field(name, shape, std::move(values)));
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

// A result as the C interface shows it. It points into `field`, whose array gets its strides, and into `type`.
tachy_field show(Field& field, std::string& type) {
  const auto* text = std::get_if<std::string_view>(&field.value);
  type = text != nullptr ? TACHY_BYTES : std::get<ArrayView>(field.value).type.name();
  if (text != nullptr) field.value = ArrayView{{}, {std::ssize(*text)}, {}, std::span(*text).data()};
  auto& array = std::get<ArrayView>(field.value);
  if (type != TACHY_BYTES) array = squeeze_to(array, array.shape.size());
  return {field.key.c_str(), type.c_str(), array.data, array.shape.size(), array.shape.data(), array.strides.data()};
}

}  // namespace

// It has one of the two.
struct tachy_model {
  tachy_model(const Graph& graph, const EngineOptions& options) : compiled(std::in_place, graph, options) {}
  tachy_model(const char* name, const char* const* options, const Task* wanted)
      : loaded(std::in_place, name, options, wanted) {}

  Warnings prepare() { return loaded.value().prepare(); }

  std::optional<Compiled> compiled;
  std::optional<Loaded> loaded;
};

tachy_status tachy_model_load(const char* name, const char* const* options, tachy_model** model) {
  return make_handle(model, "the handle's address", name, options, nullptr);
}

const char* tachy_model_description(const tachy_model* model) {
  return model != nullptr && model->loaded ? model->loaded->description.c_str() : "{}";
}

tachy_status tachy_model_compile(const tachy_graph* graph, const char* const* options, tachy_model** model) {
  return call([&] {
    require(static_cast<const void*>(model), "model");
    *model = nullptr;
    require(graph, "graph");
    const Options chosen = read_options(options, kPrecisionOptions + kDeviceOptions, "a model");
    expect_results(graph->graph);
    const Warnings warnings = unused_weights(*graph);
    for (Notices notices(chosen); const std::string& warning : warnings) notices.show("warning", warning);
    *model = new tachy_model(graph->graph, engine_options(chosen));
    return warnings;
  });
}

void tachy_model_free(tachy_model* model) { free_handle(model); }

tachy_status tachy_model_run(tachy_model* model, const tachy_field* fields, size_t field_count,
                             const tachy_field** outputs, size_t* output_count) {
  return tachy_model_run_entry(model, nullptr, fields, field_count, outputs, output_count);
}

tachy_status tachy_model_run_entry(tachy_model* model, const char* entry, const tachy_field* fields, size_t field_count,
                                   const tachy_field** outputs, size_t* output_count) {
  thread_local Loaded::Answer last;
  thread_local std::vector<std::string> types;
  thread_local std::vector<tachy_field> shown;
  return call([&] {
    require(static_cast<const void*>(outputs), "outputs");
    require(output_count, "output_count");
    *output_count = 0;
    require(model, "model");
    if (model->loaded && entry != nullptr) throw Error("only a compiled graph has entry points; call tachy_model_run");
    last = model->loaded ? model->loaded->run(fields, field_count, {})
                         : Loaded::Answer{{}, {model->compiled.value().run(entry, read_fields(fields, field_count))}};
    types.resize(last.result.fields.size());
    shown.resize(types.size());
    std::ranges::transform(last.result.fields, types, shown.begin(), show);
    *outputs = shown.data();
    *output_count = shown.size();
    return last.warnings;
  });
}
