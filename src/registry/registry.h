// The families that run, and which of them a user's model belongs to. Nothing else knows of models/.
#pragma once

#include <filesystem>
#include <span>
#include <string>

#include "engine/model.h"

namespace tachy {

std::span<const Family* const> families();

// The name of the toy policy that is installed with tachy, and its folder. Throws if that is missing.
inline constexpr auto kDemo = "demo";
std::filesystem::path demo_folder();

// `name` is a folder, a safetensors file, the id of a model in the hub's cache, or kDemo. Throws if it is missing, if
// no family recognises it, or if it is for another task than the one that is `wanted`.
Source find_source(const std::string& name, const Task* wanted = nullptr);
// The same, but it may also be a preset.
Source find_source_or_preset(const std::string& name);

}  // namespace tachy
