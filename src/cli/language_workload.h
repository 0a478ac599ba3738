// Made-up work for a language model.
#pragma once

#include <random>

#include "cli/commands.h"
#include "models/decoder/model.h"

namespace tachy::cli {

// Whether the name is that of a preset, or of a language model's folder.
bool is_language_workload(const std::string& name);

struct LanguageWorkload {
  // Unless the arguments give the context, it just holds their prompt, and `decoded` tokens after the cached ones.
  LanguageWorkload(const WorkloadArguments& arguments, int64_t decoded);

  // They differ on every call, and are the same in every run.
  std::vector<int32_t> tokens(int64_t count);

  std::unique_ptr<nn::WeightSource> weights;
  decoder::Config config;
  LanguageOptions language;
  std::mt19937 random{1};  // NOLINT(*-msc51-cpp, *-random-generator-seed)
};

}  // namespace tachy::cli
