// What every function of the C interface shares: arguments are checked, and exceptions become a status and a message.
#pragma once

#include <tachy/tachy.h>

#include <functional>
#include <string>
#include <vector>

#include "engine/request/fields.h"

namespace tachy::capi {

using Warnings = std::vector<std::string>;

// Runs `body`, and keeps its warnings or its error for `tachy_last_warnings` and `tachy_last_error`.
tachy_status call(const std::function<Warnings()>& body) noexcept;

// Throws if the caller passed NULL.
void require(const void* pointer, const char* name);

// The same memory, as the engine reads it. Throws where a field contradicts itself.
std::vector<Field> read_fields(const tachy_field* fields, size_t count);

// Whether this process is a fork of the one that first made a call. It has lost OpenMP's threads and CUDA's context.
bool is_forked();

}  // namespace tachy::capi
