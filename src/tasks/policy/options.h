#pragma once

#include "engine/model.h"
#include "tasks/policy/action_model.h"

namespace tachy::policy {

extern const Task kTask;

using enum Option::Kind;
inline constexpr Option kRobot{"robot", path, "What the checkpoint does not record: a preset, or a robot file",
                               "NAME|FILE"};
inline constexpr Option kTokenizer{"tokenizer", path, "A tokenizer.model or .json, if the checkpoint has none", "FILE"};

inline constexpr Option kMaxBatchOption{
    "max_batch", integer, "The most requests that run together (default: 8)", "", Option::Use::server, 1, kMaxBatch};
inline constexpr Option kRecord{"record", path, "Keep the answers and requests here", "DIR", Option::Use::server};

// The flags of made-up requests.
OptionTable workload_options();
// Gives the spec of a preset the cameras, the chunk and the token limit that those ask for.
void fit_to_workload(PolicySpec& spec, const Options& options);

}  // namespace tachy::policy
