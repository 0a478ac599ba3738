// How each kind of step runs. None reads or writes a row of padding.
#pragma once

#include <optional>

#include "backends/cpu/memory.h"
#include "plan/plan.h"

namespace tachy::cpu {

// Waking threads takes microseconds on an idle machine and milliseconds on a busy one, so small loops use only one.
inline constexpr int64_t kParallelElements = 1 << 16;
inline constexpr int64_t kParallelProducts = 1 << 22;

void run(const Program& program, const std::optional<Length>& length, const Memory& memory);
void run(const Matmul& matmul, const std::optional<Length>& length, const Memory& memory);
void run(const Attention& attention, const std::optional<Length>& length, const Memory& memory);
void run(const Resize& resize, const std::optional<Length>& length, const Memory& memory);
void run(const RoutineCall& call, const std::optional<Length>& length, const Memory& memory);

// Undoes `Routine::encode` for an attention. Fills `out` with whole heads.
void decode(const std::byte* coded, std::span<const float> codebook, int64_t head_dim, std::span<float> out);

}  // namespace tachy::cpu
