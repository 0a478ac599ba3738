// LoRA files, as changes to a checkpoint's tensors.
#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "io/tensors/peft.h"
#include "models/flux/config.h"

namespace tachy::flux {

struct Lora {
  std::filesystem::path file;  // Or the folder of an adapter that PEFT saved.
  float strength = 1;
};

// From "FILE" or "FILE=STRENGTH".
Lora lora_named(const std::string& text);

// Both are by the name of the tensor that they change.
struct Changes {
  std::multimap<std::string, io::LoraFactors> factors;
  io::Tensors tensors;  // Those that change whole, such as biases and norms, with their new values.
};

// Throws unless all that the file holds can be applied to `weights`.
Changes read_lora(const Lora& lora, const io::Tensors& weights, const TransformerConfig& config);

}  // namespace tachy::flux
