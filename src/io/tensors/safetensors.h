#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/tensor.h"

namespace tachy::io {

using Tensors = std::map<std::string, HostTensor>;

// What becomes of F16, F64, BOOL and wide integers, which no back end computes with. Converting copies them as f32.
enum class OtherTypes : uint8_t { refuse, convert_f16, convert };

// Checks the header against the file's size and maps the tensors, without reading them. They are F32 or BF16, or the
// F8_E4M3, F8_E8M0, I8 or U8 of quantised weights.
Tensors read_safetensors(const std::filesystem::path& path, OtherTypes others = OtherTypes::refuse);
// A note that the file's writer left in its header.
std::optional<std::string> read_metadata(const std::filesystem::path& path, const std::string& key);
void write_safetensors(const std::filesystem::path& path, const Tensors& tensors);

// A folder's STEM.safetensors or, if only that is there, the index of its shards. Failing both, the same of a variant
// such as STEM.fp16.safetensors; it throws if there are several.
std::filesystem::path find_weights(const std::filesystem::path& folder, const std::string& stem = "model");
// Takes either. The shards must hold exactly what their index lists.
Tensors read_weights(const std::filesystem::path& path, OtherTypes others = OtherTypes::refuse);

// Only their names, which takes no more than a header.
std::vector<std::string> read_tensor_names(const std::filesystem::path& path);

// The elements of such a tensor.
std::vector<float> to_floats(const HostTensor& tensor);

}  // namespace tachy::io
