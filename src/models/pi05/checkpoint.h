#pragma once

#include <filesystem>
#include <map>
#include <set>
#include <string>

#include "io/tensors/peft.h"
#include "io/tensors/quantized_weights.h"
#include "models/pi05/pi05.h"

namespace tachy::pi05 {

// "π0.5" or "π0".
std::string_view name_of(Config::Variant variant);

// For weights that come without a description: their variant and padded widths, and the defaults otherwise.
Config settings_from_weights(const std::filesystem::path& file);

// The weights of a checkpoint, under the names that the model asks for.
class Checkpoint final : public nn::WeightSource {
 public:
  // `file` is a safetensors file, the index of several, or a PEFT adapter's.
  // Throws unless it holds exactly the model's tensors. Of their contents, it only checks those that are quantised.
  // `settings` gives what shapes cannot tell; its widths, depths and vocabulary are replaced.
  Checkpoint(const std::filesystem::path& file, const Config& settings);

  [[nodiscard]] const Config& config() const { return config_; }
  // LoRA factors are merged by ops in float32, so the set-up does it on the device.
  Value load(Graph& graph, const std::string& name, const Shape& shape) override;
  // Of the tensors' names, types and contents, and of the sampler's settings. The first call reads every byte.
  std::string fingerprint() override;
  [[nodiscard]] std::optional<StoredPrecision> stored_precision() const override { return stored_precision_; }
  // What a copy of the file must hold.
  [[nodiscard]] io::Tensors tensors() const;

 private:
  [[nodiscard]] const HostTensor& find(const std::string& name) const;
  [[nodiscard]] const Shape& matrix_shape(const std::string& name) const;
  [[nodiscard]] Stack measure(const std::string& layers, const std::string& first_mlp_matrix) const;
  void check_against_model();

  std::string file_;
  io::Tensors tensors_;
  io::Tensors statistics_;
  std::map<std::string, StoredMatrix> matrices_;  // Of those tensors that are codes.
  std::optional<StoredPrecision> stored_precision_;
  std::map<std::string, io::LoraFactors> factors_;
  std::set<std::string> asked_;
  Config config_;
  std::string fingerprint_;
};

}  // namespace tachy::pi05
