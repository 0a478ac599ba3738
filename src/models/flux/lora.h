// LoRA files, whose modules are named as diffusers, Black Forest Labs' code or kohya's scripts name them.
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

// By the name of the weight that they change.
using Changes = std::multimap<std::string, io::LoraFactors>;

// Throws unless all that the file holds is plain LoRA for matrices among `weights`.
Changes read_lora(const Lora& lora, const io::Tensors& weights, const TransformerConfig& config);

}  // namespace tachy::flux
