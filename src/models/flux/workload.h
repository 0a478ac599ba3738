// Made-up drawings, for the tools.
#pragma once

#include <memory>

#include "models/flux/pipeline.h"

namespace tachy::flux {

std::unique_ptr<Workload> make_workload(const Pipeline& pipeline, int64_t steps);

}  // namespace tachy::flux
