// The keys and values that a causal attention keeps between calls.
#pragma once

#include <string>

#include "graph/ops.h"

namespace tachy::nn {

struct CacheShape {
  int64_t capacity = 0;
  int64_t window = 0;
  int64_t head_dim = 0;
  // If set, heads are stored as TurboQuant does: turned by a fixed random rotation, after which every column has the
  // same known distribution, and rounded to the best codebook for that. Attention then works in the turned space.
  int key_bits = 0;
  int value_bits = 0;
};

class KeyValueCache {
 public:
  // Adds `fresh` to the states of this name, from `position` on.
  KeyValueCache(const std::string& name, const CacheShape& shape, const KeyValues& fresh, Value position);

  // The queries stand where the fresh rows do.
  [[nodiscard]] Value attend(Value queries, float scale) const;

 private:
  CacheShape shape_;
  Value position_;
  Cache cache_;
};

}  // namespace tachy::nn
