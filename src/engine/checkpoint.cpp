#include "engine/checkpoint.h"

#include <xxhash.h>

#include "core/error.h"

namespace tachy {

const HostTensor& StoredWeights::tensor(const std::string& name) const {
  const auto found = tensors_.find(name);
  if (found == tensors_.end()) {
    throw Error("{}: tensor {} is missing; expected a whole model. Save or download it again", origin_.string(), name);
  }
  return found->second;
}

Value StoredWeights::load(Graph& graph, const std::string& name, const Shape& shape) {
  const HostTensor& tensor = this->tensor(name);
  if (tensor.shape != shape) {
    throw Error("{}: tensor {} has shape {}; expected {}. Use the configs that belong to these weights",
                origin_.string(), name, to_string(tensor.shape), to_string(shape));
  }
  if (tensor.dtype != DType::f32 && tensor.dtype != DType::bf16) {
    throw Error("{}: tensor {} is {}; expected f32 or bf16. Load the original, and choose a --precision",
                origin_.string(), name, to_string(tensor.dtype));
  }
  asked_.insert(name);
  return graph.tensor(name, tensor);
}

std::string StoredWeights::fingerprint() {
  if (!fingerprint_.empty()) return fingerprint_;
  std::string list;
  for (const auto& [name, tensor] : tensors_) {
    list +=
        fmt::format("{} {} {:016x}\n", name, to_string(tensor.dtype), XXH3_64bits(tensor.data.get(), tensor.bytes()));
  }
  return fingerprint_ = fmt::format("{:016x}", XXH3_64bits(list.data(), list.size()));
}

std::vector<std::string> StoredWeights::unasked() const {
  std::vector<std::string> names;
  for (const auto& [name, tensor] : tensors_) {
    if (!asked_.contains(name)) names.push_back(name);
  }
  return names;
}

void StoredWeights::refuse_unasked(const std::set<std::string>& unused) const {
  for (const std::string& name : unasked()) {
    if (unused.contains(name)) continue;
    throw Error(
        "{}: tensor {} is not part of the model that the configs describe, and ignoring it could change the result. "
        "Merge any adapters into the weights, or use the configs that belong to them",
        origin_.string(), name);
  }
}

io::Tensors read_pipeline(const std::filesystem::path& folder, const std::vector<std::string>& parts,
                          io::OtherTypes others) {
  io::Tensors tensors;
  for (const std::string& part : parts) {
    // Text encoders are saved by transformers.
    const char* stem = part.starts_with("text_encoder") ? "model" : "diffusion_pytorch_model";
    for (auto& [name, tensor] : io::read_weights(io::find_weights(folder / part, stem), others)) {
      tensors[fmt::format("{}.{}", part, name)] = std::move(tensor);
    }
  }
  return tensors;
}

}  // namespace tachy
