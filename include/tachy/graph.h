// The C interface for writing a model of your own. docs/reference/operations.md lists what it can be made of.
//
// It keeps tachy.h's promise. Releases add operations and settings, and change none.
#ifndef TACHY_GRAPH_H
#define TACHY_GRAPH_H

#include <tachy/tachy.h>

#ifdef __cplusplus
extern "C" {
#endif
// NOLINTBEGIN(modernize-use-using)

// A model being written, by one thread at a time. Writing it computes nothing.
typedef struct tachy_graph tachy_graph;
// An array of float32 in one graph, with 1 to 8 axes; or an integer input, or a state.
typedef int32_t tachy_value;

// `weights` is a safetensors file, a Hugging Face folder, the id of one in the hub's cache, or NULL for none.
tachy_status tachy_graph_create(const char* weights, tachy_graph** graph);
// Takes NULL too.
void tachy_graph_free(tachy_graph* graph);

// Starts an entry point, to which the inputs, operations and outputs from here on belong. Entry points share weights,
// constants, what is computed from those alone, and states. A graph that starts none has one, named "model".
tachy_status tachy_graph_entry(tachy_graph* graph, const char* name);

// A field of every request to the entry point.
tachy_status tachy_graph_input(tachy_graph* graph, const char* name, size_t rank, const int64_t* shape,
                               tachy_value* value);
// The same for one integer from 0 to 2^24 - 1, such as a length or a position. Its shape is [1].
tachy_status tachy_graph_integer(tachy_graph* graph, const char* name, tachy_value* value);
// Memory [1, rows, columns] that starts as zeros and lasts from one run to the next. The same name gives the same
// state. Only the operations `read`, `write` and `causal_attention` take one.
tachy_status tachy_graph_state(tachy_graph* graph, const char* name, int64_t rows, int64_t columns, tachy_value* value);
// A tensor of the graph's weights, which must have this shape. One number has the shape [1].
tachy_status tachy_graph_weight(tachy_graph* graph, const char* name, size_t rank, const int64_t* shape,
                                tachy_value* value);
// A copy of the field's numbers. One number has the shape [1].
tachy_status tachy_graph_constant(tachy_graph* graph, const tachy_field* numbers, tachy_value* value);
// Each of the operation's settings is a number, a list of numbers or text.
tachy_status tachy_graph_apply(tachy_graph* graph, const char* operation, const tachy_value* operands,
                               size_t operand_count, const tachy_field* settings, size_t setting_count,
                               tachy_value* value);
// `*shape` lives as long as the graph.
tachy_status tachy_graph_shape(const tachy_graph* graph, tachy_value value, size_t* rank, const int64_t** shape);
tachy_status tachy_graph_output(tachy_graph* graph, const char* name, tachy_value value);

// `options` is as for a policy: device, precision, override, kernels, quiet. The model has its own states, and needs
// neither the graph nor its weights' files afterwards. In `tachy_model_run`, every input needs a field of its name and
// shape, with numbers of any type. The outputs are float32, in the order of their names.
tachy_status tachy_model_compile(const tachy_graph* graph, const char* const* options, tachy_model** model);

// As `tachy_model_run`, for one of several entry points. An integer input needs a field of an integer type. An output
// with a run-time length has only that many rows. A request that is refused changes no state.
tachy_status tachy_model_run_entry(tachy_model* model, const char* entry, const tachy_field* fields, size_t field_count,
                                   const tachy_field** outputs, size_t* output_count);

// NOLINTEND(modernize-use-using)
#ifdef __cplusplus
}
#endif

#endif
