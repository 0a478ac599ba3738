// The names under which LoRA files know FLUX's layers.
#pragma once

#include <map>
#include <string>

#include "io/tensors/safetensors.h"
#include "models/flux/original_names.h"

namespace tachy::flux {

class LoraNames {
 public:
  LoraNames(const io::Tensors& weights, const TransformerConfig& config);

  // Null if the model has no such module.
  [[nodiscard]] const JoinedLayer* find(std::string module) const;

 private:
  void add(std::string name, JoinedLayer layer);

  std::map<std::string, JoinedLayer> layers_;  // With underscores for dots, as kohya's names have them.
};

}  // namespace tachy::flux
