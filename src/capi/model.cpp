#include <algorithm>
#include <mutex>

#include "capi/call.h"
#include "capi/fields.h"
#include "capi/graph.h"
#include "capi/notices.h"
#include "capi/options.h"
#include "engine/fields.h"
#include "engine/ports.h"

using namespace tachy;
using namespace tachy::capi;

namespace {

struct Output {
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

Warnings unused_weights(const tachy_graph& graph) {
  const std::vector<std::string> names = graph.weights ? graph.weights->unasked() : std::vector<std::string>();
  if (names.empty()) return {};
  return {fmt::format("the graph leaves out {} of its weights' tensors, such as {}", names.size(), names[0])};
}

}  // namespace

struct tachy_model {
 public:
  tachy_model(const Graph& graph, const EngineOptions& options)
      : engine_([&] { return graph; }, options, no_progress) {}

  std::vector<Output> run(const std::vector<Field>& fields) {
    const Ports ports{engine_.plan().entries.front(), engine_.executor()};
    std::map<std::string, std::vector<float>> inputs;
    for (const Field& field : fields) {
      const auto input = ports.entry.inputs.find(field.key);
      if (input == ports.entry.inputs.end()) throw Error("the model has no input '{}'", field.key);
      if (!inputs.emplace(field.key, read_input(field, input->second.shape)).second) {
        throw Error("the request has '{}' twice; expected it once", field.key);
      }
    }
    const std::lock_guard turn(mutex_);
    for (const auto& [name, view] : ports.entry.inputs) {
      if (!inputs.contains(name)) throw Error("the request has no '{}'", name);
      ports.write(name, inputs[name]);
    }
    ports.executor.run(0);
    std::vector<Output> outputs;
    for (const auto& [name, view] : ports.entry.outputs) {
      Output& output = outputs.emplace_back(name, view.shape, dense_strides(view.shape));
      for (int64_t& stride : output.strides) stride *= sizeof(float);
      output.values.resize(element_count(view.shape));
      ports.read(name, std::span(output.values));
    }
    return outputs;
  }

 private:
  Engine engine_;
  std::mutex mutex_;
};

tachy_status tachy_model_compile(const tachy_graph* graph, const char* const* options, tachy_model** model) {
  return call([&] {
    require(static_cast<const void*>(model), "model");
    *model = nullptr;
    require(graph, "graph");
    const Options chosen = read_model_options(options);
    if (graph->graph.entries().front().outputs.empty()) throw Error("the graph has no output; name one first");
    const Warnings warnings = unused_weights(*graph);
    Notices(chosen.quiet).show("warning", warnings);
    *model = new tachy_model(graph->graph, chosen.engine);
    return warnings;
  });
}

void tachy_model_free(tachy_model* model) {
  if (!is_forked()) delete model;
}

tachy_status tachy_model_run(tachy_model* model, const tachy_field* fields, size_t field_count,
                             const tachy_field** outputs, size_t* output_count) {
  thread_local std::vector<Output> last;
  thread_local std::vector<tachy_field> described;
  return call([&] {
    require(static_cast<const void*>(outputs), "outputs");
    require(output_count, "output_count");
    *output_count = 0;
    require(model, "model");
    last = model->run(read_fields(fields, field_count));
    described.clear();
    for (const auto& [name, shape, strides, values] : last) {
      described.push_back({name.c_str(), TACHY_FLOAT32, values.data(), shape.size(), shape.data(), strides.data()});
    }
    *outputs = described.data();
    *output_count = described.size();
    return Warnings{};
  });
}
