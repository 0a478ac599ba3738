// Real-time chunking: a new chunk is steered to agree with the part of the last one that the robot is still executing.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

namespace tachy {

// What a request says about the chunk before it.
struct Continuation {
  std::vector<float> previous;     // Its unexecuted rows, [rows, action_width] in robot units.
  int64_t delay = 0;               // How many of them the robot will execute before the answer arrives.
  std::optional<int64_t> horizon;  // How many of them steer the new chunk; by default the policy's setting.
};

// As LeRobot's `rtc_config`.
struct ChunkingSettings {
  enum class Mode : uint8_t { guided, trained };
  enum class Schedule : uint8_t { linear, exp, ones, zeros };

  Mode mode = Mode::guided;
  Schedule schedule = Schedule::linear;
  int64_t horizon = 10;
  float max_guidance = 10;

  [[nodiscard]] bool pins_rows() const { return mode == Mode::trained; }
};

inline constexpr std::array<std::string_view, 2> kChunkingModes{"guided", "trained"};
inline constexpr std::array<std::string_view, 4> kSchedules{"linear", "exp", "ones", "zeros"};
inline constexpr std::array<std::string_view, 4> kLerobotSchedules{"LINEAR", "EXP", "ONES", "ZEROS"};

// How strongly guidance draws each row below the horizon: fully during the delay, then as the schedule says.
std::vector<float> guidance_weights(ChunkingSettings::Schedule schedule, int64_t delay, int64_t horizon);

}  // namespace tachy
