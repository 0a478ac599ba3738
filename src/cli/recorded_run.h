#pragma once

#include <string>

#include "tasks/policy/recording/recording.h"

namespace tachy::cli {

// What a recording says of the engine that made it. Call it once the model has loaded, so that NVIDIA's libraries are
// open.
RecordedRun describe_run(const std::string& model, const PolicySpec& spec, const Options& given, const Runner& runner,
                         int64_t max_batch);
RecordedRun describe_run(const std::string& model, const Runner& runner, int64_t max_batch);

}  // namespace tachy::cli
