#pragma once

#include <filesystem>
#include <set>
#include <string>

#include "io/safetensors.h"
#include "models/pi05/pi05.h"

namespace tachy::pi05 {

// The weights in a safetensors file, under the names that the model asks for.
class Checkpoint final : public nn::WeightSource {
 public:
  // Throws unless the file holds exactly the model's tensors. Reads none of their contents.
  // `settings` gives what shapes cannot tell; its widths, depths and vocabulary are replaced.
  Checkpoint(const std::filesystem::path& file, const Config& settings);

  [[nodiscard]] const Config& config() const { return config_; }
  Value load(Graph& graph, const std::string& name, const Shape& shape) override;

 private:
  [[nodiscard]] const HostTensor& find(const std::string& name) const;
  [[nodiscard]] const Shape& matrix_shape(const std::string& name) const;
  [[nodiscard]] Stack measure(const std::string& layers, const std::string& first_mlp_matrix) const;
  void check_against_model();

  std::string file_;
  io::Tensors tensors_;
  std::set<std::string> asked_;
  Config config_;
};

}  // namespace tachy::pi05
