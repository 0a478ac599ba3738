// What every model asks of the values that go in and come out.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <span>

#include "core/error.h"

namespace tachy {

inline bool all_finite(std::span<const float> values) {
  return std::ranges::all_of(values, [](float value) { return std::isfinite(value); });
}

inline void check_tokens(std::span<const int32_t> tokens, int64_t vocabulary) {
  for (const int32_t token : tokens) {
    if (token >= 0 && token < vocabulary) continue;
    throw Error("token {} is not in the model's vocabulary of {}; use its own tokenizer", token, vocabulary);
  }
}

}  // namespace tachy
