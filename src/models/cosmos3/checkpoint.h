#pragma once

#include <filesystem>
#include <set>

#include "io/safetensors.h"
#include "models/cosmos3/config.h"
#include "nn/weights.h"

namespace tachy::cosmos3 {

// Whether it is a diffusers pipeline at all.
bool is_pipeline(const std::filesystem::path& folder);

// A folder that diffusers saved. Its weights are named "transformer.NAME" and "vae.NAME".
class Checkpoint final : public nn::WeightSource {
 public:
  // Throws unless it holds exactly the model's tensors.
  explicit Checkpoint(const std::filesystem::path& folder);

  [[nodiscard]] const Config& config() const { return config_; }
  Value load(Graph& graph, const std::string& name, const Shape& shape) override;
  std::string fingerprint() override;

 private:
  std::filesystem::path folder_;
  Config config_;
  io::Tensors tensors_;
  std::set<std::string> asked_;
  std::string fingerprint_;
};

}  // namespace tachy::cosmos3
