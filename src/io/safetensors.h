#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "core/tensor.h"

namespace tachy::io {

using Tensors = std::map<std::string, HostTensor>;

// Checks the header against the file's size and maps the tensors, without reading them. They must be F32 or BF16.
Tensors read_safetensors(const std::filesystem::path& path);

// The elements of such a tensor.
std::vector<float> to_floats(const HostTensor& tensor);

}  // namespace tachy::io
