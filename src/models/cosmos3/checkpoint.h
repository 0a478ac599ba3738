#pragma once

#include <filesystem>

#include "engine/checkpoint.h"
#include "models/cosmos3/config.h"

namespace tachy::cosmos3 {

// A folder that diffusers saved. Its weights are named "transformer.NAME" and "vae.NAME".
class Checkpoint final : public StoredWeights {
 public:
  // Throws unless it holds exactly the model's tensors.
  explicit Checkpoint(const std::filesystem::path& folder);

  [[nodiscard]] const Config& config() const { return config_; }

 private:
  Checkpoint(const std::filesystem::path& folder, Config config);

  Config config_;
};

}  // namespace tachy::cosmos3
