// A prompt's boxes as the graph's inputs.
#pragma once

#include "engine/ports.h"
#include "models/sam3/sam3.h"
#include "tasks/segment/prompt.h"

namespace tachy::sam3 {

// Adds them to the current entry point.
Examples example_inputs(Graph& graph, const Config& c);
void write_examples(const Ports& ports, std::span<const segment::Example> examples, const Config& c);

}  // namespace tachy::sam3
