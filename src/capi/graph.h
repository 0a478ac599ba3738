#pragma once

#include <tachy/graph.h>

#include <memory>

#include "engine/checkpoint.h"
#include "graph/graph.h"

struct tachy_graph {
  tachy::Graph graph;
  std::unique_ptr<tachy::Checkpoint> weights;  // If it has any.
  std::vector<tachy::NodeId> values;           // Those that the caller was given, by their `tachy_value`.
  tachy_value first_of_entry = 0;              // The first that was made for the latest entry point.
};
