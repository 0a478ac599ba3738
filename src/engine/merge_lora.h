// What an adapter's factors make of a weight. It depends on no request, so a plan's set-up computes it.
#pragma once

#include <string>

#include "graph/graph.h"
#include "io/tensors/peft.h"

namespace tachy {

// `merged` is the weight with the `earlier` adapters, and `base` without any.
Value merge_lora(Value merged, Value base, const io::LoraFactors& factors, const std::string& name, int64_t earlier);

}  // namespace tachy
