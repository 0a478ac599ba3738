// FLUX and made-up prompts, for `bench`, `plan`, `tune` and `verify`.
#pragma once

#include <memory>

#include "cli/commands.h"
#include "models/flux/model.h"

namespace tachy::cli {

bool is_picture_workload(const std::string& name);

class PictureWorkload {
 public:
  explicit PictureWorkload(const WorkloadArguments& arguments);

  [[nodiscard]] PictureModel load(const EngineOptions& options) const;
  // Each has other noise.
  Drawing drawing();

  std::unique_ptr<nn::WeightSource> weights;
  flux::Config config;
  PictureTask task;
  int64_t steps = 0;

 private:
  uint64_t seed_ = 0;
};

}  // namespace tachy::cli
