// What a LoRA file holds for each module, whichever trainer wrote it.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>

#include "io/tensors/peft.h"

namespace tachy::flux {

// Any of these may be absent.
struct LoraModule {
  HostTensor down, up, up_bias;
  HostTensor magnitudes;          // DoRA's.
  HostTensor w1, w1_up, w1_down;  // LoKr's first factor, whole or as a product.
  HostTensor w2, w2_up, w2_down;  // Its second.
  HostTensor alpha;
  HostTensor weight_difference, bias_difference;  // ComfyUI's, for what is no matrix.
  HostTensor replacement;                         // Of a norm's weight.

  [[nodiscard]] bool is_lokr() const {
    return w1.data || w1_up.data || w1_down.data || w2.data || w2_up.data || w2_down.data;
  }
};

struct LoraFile {
  // `given` may be a folder that PEFT or diffusers saved. Throws if it holds a tensor of any other kind.
  explicit LoraFile(const std::filesystem::path& given);

  // What the product of a module's factors is multiplied by. Their shapes must have been checked.
  [[nodiscard]] float scale_of(const std::string& name) const;

  std::filesystem::path path;
  std::map<std::string, LoraModule> modules;
  std::optional<io::Json> settings;  // PEFT's.
};

}  // namespace tachy::flux
