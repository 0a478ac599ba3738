#pragma once

#include <filesystem>
#include <set>

#include "io/tensors/quantized_weights.h"
#include "models/decoder/decoder.h"

namespace tachy::decoder {

inline constexpr auto kHead = "lm_head.weight";

// A folder that transformers saved. Of a multimodal model it takes the text decoder.
class Checkpoint final : public nn::WeightSource {
 public:
  // Throws unless it holds exactly the decoder's tensors.
  explicit Checkpoint(const std::filesystem::path& folder);

  [[nodiscard]] const Config& config() const { return config_; }
  Value load(Graph& graph, const std::string& name, const Shape& shape) override;
  [[nodiscard]] std::optional<StoredPrecision> stored_precision() const override { return weights_.run_as; }
  // Of the tensors' names, types and shapes. A decoder's stored calibration holds only precisions, which fit any
  // values.
  std::string fingerprint() override;

  [[nodiscard]] const std::filesystem::path& file() const { return file_; }
  // Those that the decoder uses.
  [[nodiscard]] io::Tensors tensors() const;
  // The name of the embeddings, if they are the head too.
  [[nodiscard]] std::optional<std::string> tied_head() const;

 private:
  [[nodiscard]] bool is_unused(const std::string& name) const;

  Config config_;
  std::filesystem::path file_;
  io::ModelWeights weights_;
  std::string prefix_;  // Of all but the head.
  std::set<std::string> asked_;
};

}  // namespace tachy::decoder
