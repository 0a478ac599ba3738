#pragma once

#include <filesystem>
#include <set>

#include "io/quantized_weights.h"
#include "models/decoder/decoder.h"

namespace tachy::decoder {

// A folder that transformers saved. Of a multimodal model it takes the text decoder.
class Checkpoint final : public nn::WeightSource {
 public:
  // Throws unless it holds exactly the decoder's tensors.
  explicit Checkpoint(const std::filesystem::path& folder);

  [[nodiscard]] const Config& config() const { return config_; }
  Value load(Graph& graph, const std::string& name, const Shape& shape) override;
  [[nodiscard]] std::optional<StoredPrecision> stored_precision() const override { return weights_.run_as; }

 private:
  [[nodiscard]] bool is_unused(const std::string& name) const;

  Config config_;
  std::filesystem::path file_;
  io::ModelWeights weights_;
  std::string prefix_;  // Of all but the head.
  std::set<std::string> asked_;
};

}  // namespace tachy::decoder
