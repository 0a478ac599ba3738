// Saves a checkpoint with the codes and scales that loading it would compute. Format: docs/reference/formats.md.
#pragma once

#include <filesystem>

#include "engine/engine.h"
#include "tasks/policy/policy_spec.h"

namespace tachy {

struct SavedCheckpoint {
  std::map<Format, int64_t> matrices;  // How many there are of each.
  int64_t bytes = 0;                   // Of all weights.
};

// Takes the precision, the overrides and the calibration from `options`, and computes on the CPU.
SavedCheckpoint quantize_checkpoint(const PolicySpec& spec, const EngineOptions& options,
                                    const std::filesystem::path& out, const Progress& progress);
// The same for a language model's folder, which takes no calibration.
SavedCheckpoint quantize_language_model(const std::filesystem::path& model, const EngineOptions& options,
                                        const std::filesystem::path& out, const Progress& progress);

}  // namespace tachy
