// Cosmos3 and made-up clips, for `bench`, `plan`, `tune` and `verify`.
#pragma once

#include <memory>
#include <random>

#include "cli/commands.h"
#include "models/cosmos3/network.h"

namespace tachy::cli {

bool is_clip_workload(const std::string& name);

class ClipWorkload {
 public:
  explicit ClipWorkload(const WorkloadArguments& arguments);

  [[nodiscard]] ClipModel load(const EngineOptions& options) const;
  // Fits the frames again, and draws another caption and noise.
  const ClipRequest& request();

  std::unique_ptr<nn::WeightSource> weights;
  cosmos3::Config config;
  ClipTask task;

 private:
  int64_t tier_;
  int64_t width_ = 0;
  int64_t height_ = 0;
  std::vector<uint8_t> frames_;
  ClipRequest request_;
  std::mt19937 random_;
};

}  // namespace tachy::cli
