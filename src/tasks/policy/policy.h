#pragma once

#include <vector>

#include "tasks/policy/action_model.h"
#include "tasks/policy/processing/processor.h"

namespace tachy {

// What a policy must be ready for, besides single observations.
struct PolicyOptions {
  int64_t max_batch = 1;
  bool with_identity = false;  // It takes reading every weight once more, on another thread.
};

// Every camera count and prompt length that the policy allows.
RequestRange every_request(const PolicySpec& spec, const PolicyOptions& ready_for = {});

// A robot policy, ready for any observation. One thread uses it at a time.
//
//   Policy policy(open_policy(folder, {}));
//   std::vector<float> actions = policy.act(observation);
class Policy {
 public:
  explicit Policy(Processor processor, const EngineOptions& options = {}, const Progress& progress = no_progress,
                  const PolicyOptions& ready_for = {});

  // [chunk, action_width] in robot units.
  std::vector<float> act(const Observation& observation) { return answer(observation).actions; }
  // The same, with what else is known of it.
  Outcome answer(const Observation& observation);
  // In launches of up to `max_batch`. Each observation gets the result that it would get alone, within the precision's
  // limit, or else its own error. Only a DeviceError is thrown.
  std::vector<Outcome> act_together(std::span<const Observation> observations);

  // Runs a made-up request, so that no real one is the slow one. Throws if the model fails.
  void warm_up();

  // About the checkpoint, whatever the requests.
  [[nodiscard]] const std::vector<std::string>& warnings() const { return processor_.spec().warnings; }
  // See identity.h. It is empty unless the options asked for it.
  [[nodiscard]] const std::string& identity() const { return identity_; }
  [[nodiscard]] const Processor& processor() const { return processor_; }
  [[nodiscard]] const ActionModel& model() const { return model_; }

 private:
  // From the model's outcome to the robot's. Throws if its actions must not reach the robot.
  void finish(Outcome& outcome, const Observation& observation) const;

  Processor processor_;
  std::string identity_;  // Loading the model sets it.
  ActionModel model_;
};

}  // namespace tachy
