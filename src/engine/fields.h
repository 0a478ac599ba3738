// A field's value as one kind of thing. Each reader throws, naming the field, if it is another.
#pragma once

#include "core/error.h"
#include "tasks/policy/request.h"

namespace tachy {

// This bounds the work that a request can cause before the model's own limits refuse it.
inline constexpr int64_t kMaxNumbers = int64_t{1} << 20;

Error unexpected(const Field& field, std::string_view expected);

// Numbers of at most that rank, once a leading batch of one is gone.
ArrayView numbers_of(const Field& field, size_t rank, std::string_view expected, int64_t most = kMaxNumbers);
uint64_t natural_of(const Field& field, uint64_t highest);
std::string text_of(const Field& field);

}  // namespace tachy
