#pragma once

#include "engine/model.h"
#include "tasks/policy/action_model.h"

namespace tachy::policy {

extern const Task kTask;

inline constexpr auto kRobot =
    Option::path("robot", "What the checkpoint does not record: a preset, or a robot file", "NAME|FILE");
inline constexpr auto kTokenizer =
    Option::path("tokenizer", "A tokenizer.model or .json, if the checkpoint has none", "FILE");

inline constexpr auto kMaxBatchOption =
    Option::integer("max_batch", "The most requests that run together (default: 8)", 1, kMaxBatch)
        .in(Option::Use::server);
inline constexpr auto kRecord =
    Option::path("record", "Keep the answers and requests here", "DIR").in(Option::Use::server);

// The flags of made-up requests.
OptionTable workload_options();
// Gives the spec of a preset the cameras, the chunk and the token limit that those ask for.
void fit_to_workload(PolicySpec& spec, const Options& options);

}  // namespace tachy::policy
