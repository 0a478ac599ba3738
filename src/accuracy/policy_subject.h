#pragma once

#include "models/pi05/checkpoint.h"
#include "tasks/policy/policy.h"
#include "tools/accuracy/subject.h"

namespace tachy::accuracy {

// π0.5 or π0 on a robot's observations.
class PolicySubject final : public Subject {
 public:
  // Throws if an observation does not fit the policy.
  PolicySubject(Processor processor, std::vector<Observation> observations);

  [[nodiscard]] size_t size() const override { return requests_.size(); }
  nn::WeightSource& weights() override { return checkpoint_; }
  Graph graph() override;
  const Engine& load(const EngineOptions& options, Shortcuts shortcuts, const Progress& progress) override;
  Reply answer(const Question& question) override;

  // Actions in robot units from elsewhere, normalised by how far they lie from `own`.
  [[nodiscard]] Chunks adopt(const std::vector<std::vector<float>>& actions, Chunks own) const;

 private:
  [[nodiscard]] std::vector<float> without_padding(std::span<const float> normalized) const;

  Processor processor_;
  std::vector<Observation> observations_;
  std::vector<ActionRequest> requests_;
  pi05::Checkpoint checkpoint_;
  std::optional<ActionModel> model_;
};

}  // namespace tachy::accuracy
