// How each kind of step runs. None reads or writes a row of padding.
#pragma once

#include <optional>

#include "backends/cpu/memory.h"
#include "plan/plan.h"

namespace tachy::cpu {

void run(const Program& program, const std::optional<Length>& length, const Memory& memory);
void run(const Matmul& matmul, const std::optional<Length>& length, const Memory& memory);
void run(const Attention& attention, const std::optional<Length>& length, const Memory& memory);
void run(const Resize& resize, const std::optional<Length>& length, const Memory& memory);
void run(const RoutineCall& call, const std::optional<Length>& length, const Memory& memory);

}  // namespace tachy::cpu
