#pragma once

#include "engine/checkpoint.h"
#include "models/flux/config.h"
#include "models/flux/lora.h"

namespace tachy::flux {

// A folder that diffusers saved, with LoRA files merged into its weights.
class Checkpoint final : public StoredWeights {
 public:
  // Throws unless it holds exactly the model's tensors.
  Checkpoint(const std::filesystem::path& folder, const Config& config, const std::vector<Lora>& loras);

  Value load(Graph& graph, const std::string& name, const Shape& shape) override;

 private:
  Changes changes_;
};

}  // namespace tachy::flux
