#pragma once

#include <tachy/tachy.h>

#include <vector>

#include "tasks/policy/request.h"

namespace tachy::capi {

// The same memory, as the runtime reads it. Throws where a field contradicts itself.
std::vector<Field> read_fields(const tachy_field* fields, size_t count);

// Throws if `required` is missing, a key comes twice, or both the seed and `noise`, which replaces it, are there.
void check_keys(const std::vector<Field>& fields, std::string_view required, std::string_view noise);

}  // namespace tachy::capi
