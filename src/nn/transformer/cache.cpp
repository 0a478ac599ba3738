#include "nn/transformer/cache.h"

#include <fmt/core.h>

#include "graph/routines.h"
#include "quant/turbo.h"

namespace tachy::nn {
namespace {

Value signs(Value x, int64_t head_dim, bool of_values) {
  const Value table = x.graph().tensor(fmt::format("turbo signs {} {}", head_dim, of_values),
                                       HostTensor::from(DType::f32, {head_dim}, turbo_signs(head_dim, of_values)));
  return tile(table, x.dim(-1));
}

Value turn(Value x, int64_t head_dim, bool of_values) { return hadamard(x * signs(x, head_dim, of_values), head_dim); }

Value codebook(Graph& graph, int64_t head_dim, int bits) {
  return graph.tensor(fmt::format("turbo codebook {} {}", head_dim, bits),
                      HostTensor::from(DType::f32, {1 << bits}, turbo_codebook(head_dim, bits)));
}

}  // namespace

KeyValueCache::KeyValueCache(const std::string& name, const CacheShape& shape, const KeyValues& fresh, Value position)
    : shape_(shape), position_(position) {
  Graph& graph = position.graph();
  const int64_t dim = shape.head_dim;
  KeyValues stored = fresh;
  if (shape.key_bits > 0) {
    const KeyValues codebooks{codebook(graph, dim, shape.key_bits), codebook(graph, dim, shape.value_bits)};
    const KeyValues turned{turn(fresh.keys, dim, false), turn(fresh.values, dim, true)};
    stored = {encode(turned.keys, dim, codebooks.keys), encode(turned.values, dim, codebooks.values)};
    cache_.codebooks = codebooks;
  }
  const auto append = [&](std::string_view kind, Value rows) {
    const Shape ring{rows.dim(0), shape.capacity, rows.dim(2)};
    return write(graph.state(fmt::format("{} {}", name, kind), rows.dtype(), ring), rows, position);
  };
  cache_.rings = {append("keys", stored.keys), append("values", stored.values)};
}

Value KeyValueCache::attend(Value queries, float scale) const {
  const int64_t dim = shape_.head_dim;
  if (!cache_.codebooks) return causal_attention(queries, cache_, position_, shape_.window, dim, scale);
  const Value turned = causal_attention(turn(queries, dim, false), cache_, position_, shape_.window, dim, scale);
  return hadamard(turned, dim) * signs(turned, dim, true);
}

}  // namespace tachy::nn
