// The names under which LoRA files know FLUX's matrices.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "io/tensors/safetensors.h"
#include "models/flux/config.h"

namespace tachy::flux {

// A module of a file stands for the rows of these weights, one after the other.
struct LoraTarget {
  std::vector<std::string> weights;
  bool swaps_halves = false;
};

class LoraNames {
 public:
  LoraNames(const io::Tensors& weights, const TransformerConfig& config);

  // Null if the model has no such module.
  [[nodiscard]] const LoraTarget* find(std::string module) const;

 private:
  void add(std::string name, LoraTarget target);

  std::map<std::string, LoraTarget> targets_;  // With underscores for dots, as kohya's names have them.
};

}  // namespace tachy::flux
