#pragma once

#include <tachy/tachy.h>

#include <vector>

#include "engine/fields.h"

namespace tachy::capi {

// The same memory, as the engine reads it. Throws where a field contradicts itself.
std::vector<Field> read_fields(const tachy_field* fields, size_t count);

}  // namespace tachy::capi
