#pragma once

#include <string>

#include "tasks/policy/recording/recording.h"

namespace tachy::cli {

// What a recording says of the engine that made it. Call it once the model has loaded, so that NVIDIA's libraries are
// open.
RecordedRun describe_run(const std::string& model, const PolicySpec& spec, const Options& given, const Runner& runner,
                         int64_t max_batch, const std::string& identity = "");
RecordedRun describe_run(const std::string& model, const Runner& runner, int64_t max_batch);

// For a message. A model's name alone may stand for several policies, as checkpoints/last does.
std::string server_of(const RecordedRun& run);

}  // namespace tachy::cli
