// Between a robot's terms and the model's.
#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tasks/policy/action_model.h"
#include "tasks/policy/observation.h"
#include "tasks/policy/policy_spec.h"

namespace tachy {

// Needs no weights, so it can find a bad observation before they are loaded.
class Processor {
 public:
  // A `tokenizer` that the user names must agree with the spec's.
  Processor(PolicySpec spec, const std::optional<std::filesystem::path>& tokenizer);

  // For tools that move no arm, and must take whatever was recorded or made up.
  void allow_every_risk() { spec_.allowed = every_risk(); }

  // Throws if the observation does not fit the policy, or takes a risk that is not allowed.
  [[nodiscard]] ActionRequest prepare(const Observation& observation) const;
  // The model's padded, normalised actions as [chunk, action_width] in robot units.
  // Under a limit on steps, the rows that a continued chunk's robot executes meanwhile stay as they were, and the
  // others go on from them.
  [[nodiscard]] std::vector<float> finish(std::span<const float> actions, const Observation& observation) const;
  // From robot units to the model's, for any number of rows.
  [[nodiscard]] std::vector<float> normalize_actions(std::span<const float> actions,
                                                     std::span<const float> state) const;
  // What is allowed but probably a mistake, in an observation that `prepare` takes. No text holds a request's values,
  // so there are few of them, and a set of those seen can show each once.
  [[nodiscard]] std::vector<std::string> warnings(const Observation& observation) const;
  // The robot file's limits that held back the result of `finish`, in texts of the same kind.
  [[nodiscard]] std::vector<std::string> limits_reached(std::span<const float> actions, std::span<const float> state,
                                                        const std::optional<Continuation>& continuation = {}) const;
  // However many there are; `prepare` enforces the limit.
  [[nodiscard]] std::vector<int32_t> tokenize(const std::string& prompt, std::span<const float> state) const;

  [[nodiscard]] const PolicySpec& spec() const { return spec_; }
  // Throws if the policy has no prompt.
  [[nodiscard]] const PolicyTokenizer& tokenizer() const;

 private:
  // The rows of the previous chunk that `finish` keeps.
  [[nodiscard]] std::span<const float> kept_rows(const std::optional<Continuation>& continuation) const;
  // These add to a request.
  void add_prompt(const Observation& observation, ActionRequest& request) const;
  void add_states(const Observation& observation, ActionRequest& request) const;
  void add_continuation(const Observation& observation, ActionRequest& request) const;
  void add_frames(const Observation& observation, ActionRequest& request) const;

  PolicySpec spec_;
  std::optional<PolicyTokenizer> tokenizer_;
};

}  // namespace tachy
