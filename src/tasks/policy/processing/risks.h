// What a policy could act on, but what is so likely to move an arm wrongly that it refuses unless it is told not to.
#pragma once

#include <array>
#include <cstdint>
#include <set>
#include <string_view>

namespace tachy {

enum class Risk : uint8_t {
  far_state,
  far_previous_actions,
  far_noise,
  empty_prompt,
  delay_without_previous_actions,
  smaller_tokenizer,
  clipping,
  other_aspect,
  coefficient_count,
  absent_camera,  // It has no name below, since a robot file allows it camera by camera.
};

// As a robot file's "allow" lists them.
inline constexpr auto kRiskNames = std::to_array<std::string_view>(
    {"far_state", "far_previous_actions", "far_noise", "empty_prompt", "delay_without_previous_actions",
     "smaller_tokenizer", "clipping", "other_aspect", "coefficient_count"});

using Risks = std::set<Risk>;

Risks every_risk();

// Unless the risk is allowed, throws the cause together with the setting that allows it.
void refuse_unless_allowed(Risk risk, const Risks& allowed, std::string_view cause);

}  // namespace tachy
