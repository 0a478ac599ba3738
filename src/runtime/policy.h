#pragma once

#include <vector>

#include "runtime/action_model.h"
#include "runtime/processor.h"

namespace tachy {

// Every camera count and prompt length that the policy allows.
RequestRange every_request(const PolicySpec& spec);

// What a policy must be ready for, besides single observations.
struct PolicyOptions {
  int64_t max_batch = 1;
};

// A robot policy, ready for any observation. One thread uses it at a time.
//
//   Policy policy(Processor(read_lerobot_folder(folder), tokenizer));
//   std::vector<float> actions = policy.act(observation);
class Policy {
 public:
  explicit Policy(Processor processor, const EngineOptions& options = {}, const Progress& progress = no_progress,
                  const PolicyOptions& ready_for = {});

  // [chunk, action_width] in robot units.
  std::vector<float> act(const Observation& observation);
  // Up to `max_batch` observations, each with the result that it would get alone, within the precision's limit.
  std::vector<std::vector<float>> act_together(std::span<const Observation> observations);

  [[nodiscard]] const Processor& processor() const { return processor_; }
  [[nodiscard]] const ActionModel& model() const { return model_; }

 private:
  Processor processor_;
  ActionModel model_;
};

}  // namespace tachy
