// LoRA adapters as the PEFT library saves them.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <string>

#include "io/json.h"
#include "io/tensors/safetensors.h"

namespace tachy::io {

inline constexpr auto kAdapterWeights = "adapter_model.safetensors";
inline constexpr auto kAdapterConfig = "adapter_config.json";
inline constexpr std::string_view kAdapterPrefix = "base_model.model.";

// A weight gains `scale * up * down`.
struct LoraFactors {
  HostTensor down;  // [rank, inputs]
  HostTensor up;    // [outputs, rank]
  float scale = 1;
  HostTensor magnitudes;  // DoRA's, [outputs]: the lengths that the rows are then given.
  // For LoKr, the product is Kronecker's, of factors of any shapes. The weight gains its rows from this one on.
  std::optional<int64_t> kronecker_row;
};

// Its names are those of the base model's tensors.
struct Adapter {
  std::filesystem::path base;  // The weights that it changes.
  std::map<std::string, LoraFactors> factors;
  Tensors replacements;  // Layers and biases that were trained whole.
};

// Throws if PEFT's config, whose keys may have prefixes, is of a LoRA that is neither plain nor rank-stabilised.
// `handled` are the keys of further variants, which the caller applies.
void refuse_other_methods(const Json& config, const std::set<std::string>& handled = {});
// What PEFT's config, whose keys may have a `prefix`, multiplies a module's factors by.
float lora_scale(const std::string& module, int64_t rank, const Json& config, const std::string& prefix = "");

// Throws if the base model is not on this machine, or if the adapter is anything but plain or rank-stabilised LoRA.
Adapter read_adapter(const std::filesystem::path& folder);

}  // namespace tachy::io
