// Black Forest Labs' code, which ComfyUI follows, names the transformer's layers otherwise than diffusers, and joins
// some.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "core/tensor.h"
#include "models/flux/config.h"

namespace tachy::flux {

// A layer of a file, as the rows of one or more of ours.
struct JoinedLayer {
  std::vector<std::string> parts;  // Such as "transformer.proj_out".
  int64_t part_rows = 0;           // Of each but the last, which has the rest.
  bool swaps_halves = false;

  // Each part's rows of a tensor. Throws, calling it `place`, if it has too few.
  [[nodiscard]] std::vector<HostTensor> split(HostTensor tensor, const std::string& place) const;
};

// By their names there, such as "double_blocks.0.img_attn.qkv". A model need not have them all.
std::map<std::string, JoinedLayer> original_layers(const TransformerConfig& config);

}  // namespace tachy::flux
