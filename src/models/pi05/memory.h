// π0.5's observation memory (MEM, arXiv:2603.03596): SigLIP also attends along time, and earlier states are tokens.
// What lies before the start of the episode is hidden.
#pragma once

#include <span>

#include "models/pi05/pi05.h"
#include "tasks/policy/action_model.h"

namespace tachy::pi05 {

// Images [batch * cameras * frames, side, side, 3] to the present frames' tokens, [batch, tokens, language width].
// It adds the input "time_bias".
Value encode_videos(Value images, const nn::Weights& w, const Config& c, int64_t batch);

// The episode's states and then the text, with padding only at the end. It adds the inputs "state" and "order", and
// "token_count" then counts both.
Value prepend_states(Value text, const nn::Weights& w, const Config& c);

// Writes what those two need, after the usual inputs.
void write_memory(const Ports& ports, std::span<const ActionRequest> batch, const PolicySettings& settings,
                  const Memory& memory);

}  // namespace tachy::pi05
