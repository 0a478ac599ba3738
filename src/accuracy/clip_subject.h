#pragma once

#include "models/cosmos3/checkpoint.h"
#include "models/cosmos3/network.h"
#include "tools/accuracy/subject.h"

namespace tachy::accuracy {

// Cosmos3 on windows of video, all of one shape.
class ClipSubject final : public Subject {
 public:
  ClipSubject(const std::filesystem::path& folder, ClipTask task, std::vector<ClipRequest> requests)
      : checkpoint_(folder), task_(std::move(task)), requests_(std::move(requests)) {}

  [[nodiscard]] size_t size() const override { return requests_.size(); }
  nn::WeightSource& weights() override { return checkpoint_; }
  Graph graph() override { return write_clip_graph(checkpoint_, checkpoint_.config(), task_); }
  const Engine& load(const EngineOptions& options, Shortcuts shortcuts, const Progress& progress) override;
  Reply answer(const Question& question) override;

 private:
  cosmos3::Checkpoint checkpoint_;
  ClipTask task_;
  std::vector<ClipRequest> requests_;
  std::optional<ClipModel> model_;
};

}  // namespace tachy::accuracy
