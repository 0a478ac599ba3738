// `tachy bench quant` and `tachy tune quant`: the low-bit formats' quantisers beside a copy, and their matmuls beside
// bf16's.
#pragma once

#include <filesystem>

#include "engine/engine.h"

namespace tachy::tools {

void bench_quant(bool json, const EngineOptions& options, const Progress& progress);
// Returns the tuning table's path.
std::filesystem::path tune_quant(const cuda::Options& options, const Progress& progress);

}  // namespace tachy::tools
