#pragma once

#include <filesystem>
#include <set>

#include "io/tensors/safetensors.h"
#include "nn/weights.h"

namespace tachy {

// Unquantised tensors from a user's files. Messages name their `origin`.
class StoredWeights : public nn::WeightSource {
 public:
  StoredWeights(std::filesystem::path origin, io::Tensors tensors)
      : origin_(std::move(origin)), tensors_(std::move(tensors)) {}

  Value load(Graph& graph, const std::string& name, const Shape& shape) override;
  std::string fingerprint() override;

  [[nodiscard]] const io::Tensors& tensors() const { return tensors_; }
  // Throws if it is missing.
  [[nodiscard]] const HostTensor& tensor(const std::string& name) const;
  // A forward pass is the only list of a model's tensors. After one, these are the others that the files hold.
  [[nodiscard]] std::vector<std::string> unasked() const;
  // Throws if there are any but the `unused`.
  void refuse_unasked(const std::set<std::string>& unused = {}) const;

 private:
  std::filesystem::path origin_;
  io::Tensors tensors_;
  std::set<std::string> asked_;
  std::string fingerprint_;
};

// The tensors of a diffusers folder's parts, each named "PART.NAME".
io::Tensors read_pipeline(const std::filesystem::path& folder, const std::vector<std::string>& parts,
                          io::OtherTypes others = io::OtherTypes::refuse);

}  // namespace tachy
