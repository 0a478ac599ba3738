// Hugging Face's cache on this machine. Nothing is ever downloaded.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace tachy::io {

// An environment variable's path, with a leading ~ expanded; `otherwise` if it is unset or empty.
std::filesystem::path path_from_environment(const char* variable, const std::string& otherwise);

// `name` is a folder, or else "owner/model" with perhaps "@revision": a branch, a tag or a whole commit hash.
std::optional<std::filesystem::path> find_model(const std::string& name);
// Throws in place of returning nothing, with the command that downloads the model.
std::filesystem::path require_model(const std::string& name);
// `name` is a safetensors file, or a model as above, whose weights are then found as `find_weights` does.
std::filesystem::path require_weights(const std::string& name);

}  // namespace tachy::io
