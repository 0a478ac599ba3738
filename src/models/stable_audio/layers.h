// The attention and the MLP of both the transformer and the decoder.
#pragma once

#include <functional>
#include <vector>

#include "models/stable_audio/config.h"

namespace tachy::stable_audio {

using nn::Weights;

// Differential attention has two sets of queries and of keys, and subtracts what the second reads from the first's.
struct Heads {
  std::vector<Value> queries;
  std::vector<Value> keys;
  Value values;
};
using Attend = std::function<Value(Value queries, const KeyValues& seen)>;
Value attend(const Heads& heads, const Weights& w, const Attend& one_set);

// Normalises each head. `spread` lays a parameter of one head out as the columns of x lie.
using Spread = std::function<Value(Value)>;
using HeadNorm = std::function<Value(Value x, const Weights& w, const Spread& spread)>;

// Of self-attention, normalised and then rotated by their row in h. `frequencies` has one for each turned pair.
Heads own_heads(Value h, const Weights& w, const LayerConfig& c, const HeadNorm& norm, Value frequencies);

// h times one of the matrices that a weight stacks, each of `width` rows.
Value project_part(Value h, Value stacked, int64_t part, int64_t width);

Value gated_feed_forward(Value h, const Weights& w, const LayerConfig& c, Value (*activation)(Value));

}  // namespace tachy::stable_audio
