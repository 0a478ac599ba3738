#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "core/tensor.h"

namespace tachy::io {

using Tensors = std::map<std::string, HostTensor>;

// Checks the header against the file's size and maps the tensors, without reading them. They must be F32 or BF16, or
// the F8_E4M3, I8 or U8 of quantised weights.
Tensors read_safetensors(const std::filesystem::path& path);
void write_safetensors(const std::filesystem::path& path, const Tensors& tensors);

// A folder's STEM.safetensors or, if only that is there, the index of its shards.
std::filesystem::path find_weights(const std::filesystem::path& folder, const std::string& stem = "model");
// Takes either. The shards must hold exactly what their index lists.
Tensors read_weights(const std::filesystem::path& path);

// The elements of such a tensor.
std::vector<float> to_floats(const HostTensor& tensor);

}  // namespace tachy::io
