#pragma once

#include <tachy/tachy.h>

#include <vector>

#include "runtime/request.h"

namespace tachy::capi {

// The same memory, as the runtime reads it. Throws where a field contradicts itself.
std::vector<Field> read_fields(const tachy_field* fields, size_t count);

}  // namespace tachy::capi
