// The keys of a policy's request, and how they are matched. '/' and '.' mean the same in all of them.
#pragma once

#include <array>
#include <span>
#include <string>
#include <string_view>

#include "engine/request/fields.h"

namespace tachy::keys {

// Those that every policy takes, besides the keys of its cameras and its state.
inline constexpr std::string_view kState = "state";             // All of it, where the policy's own keys are absent.
inline constexpr std::string_view kStateNames = "state_names";  // These two state the client's order, to be checked.
inline constexpr std::string_view kActionNames = "action_names";
inline constexpr std::string_view kPrompt = "prompt";
inline constexpr std::string_view kTask = "task";
inline constexpr std::string_view kNoise = "noise";
inline constexpr std::string_view kSeed = "seed";
inline constexpr std::string_view kPrevious = "previous_actions";
inline constexpr std::string_view kDelay = "inference_delay";
inline constexpr std::string_view kHorizon = "execution_horizon";
inline constexpr std::array kAll{kState, kStateNames, kActionNames, kPrompt, kTask,
                                 kNoise, kSeed,       kPrevious,    kDelay,  kHorizon};
// Those that only some policies read.
inline constexpr std::string_view kEnvironment = "observation.environment_state";  // Or its last part.
inline constexpr std::string_view kTick = "tick";
inline constexpr std::string_view kHistory = "history";  // A map from earlier ticks to their fields.
inline constexpr std::string_view kActions = "actions";  // One of those.

bool same(std::string_view a, std::string_view b);
// As "images.top" and "top" end "observation.images.top".
bool ends(std::string_view last_parts, std::string_view key);
// "top" of "observation.images.top".
std::string_view last_part(std::string_view key);

// Null if it is absent. Throws if it is there twice.
const Field* find(Fields fields, std::string_view key);
// For a message: "[a, b]", cut short if there are many.
std::string list(Fields fields);

// Whatever its key.
bool looks_like_image(const Field& field);

}  // namespace tachy::keys
