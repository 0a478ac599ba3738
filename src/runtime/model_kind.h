// What a folder holds, as far as its settings say.
#pragma once

#include <cstdint>
#include <filesystem>

namespace tachy {

// `other` includes the robot policies, since openpi's folders have nothing that says so.
enum class ModelKind : uint8_t { other, language, video, pictures, features };

// The model itself may still be unsupported.
ModelKind kind_of(const std::filesystem::path& folder);

// Throws if the folder is known to be of any kind but `wanted`, and names the command that takes it.
void refuse_other_kinds(const std::filesystem::path& folder, ModelKind wanted);

}  // namespace tachy
