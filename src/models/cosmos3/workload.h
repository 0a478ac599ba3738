#pragma once

#include <memory>

#include "engine/workload.h"
#include "models/cosmos3/windows.h"

namespace tachy::cosmos3 {

OptionTable workload_options();
// Windows of random frames, timed from decoded frames on the host to actions on the host. Each has a new caption.
std::unique_ptr<Workload> random_windows(nn::WeightSource& weights, const Config& config, const Settings& settings,
                                         const Options& options);

}  // namespace tachy::cosmos3
