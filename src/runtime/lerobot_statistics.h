// LeRobot's normalisation modes and the tensors that they need, wherever a release keeps them.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "io/json.h"
#include "runtime/normalizer.h"

namespace tachy {

inline constexpr auto kStatisticsFix =
    "A base model has none: fine-tune it, or copy the processor files of the training run";

// Of a feature in config.json or in a processor file: "VISUAL", "STATE" and so on.
std::string read_feature_type(const io::Json& feature);

// The entry of a map from feature types to modes. A type that it lacks is not normalised.
std::optional<io::Json> mode_of(const io::Json& modes, const std::string& type);

// Throws unless images are left as they are.
void check_image_mode(const std::optional<io::Json>& mode);

// A normaliser that has no statistics yet.
Normalizer read_mode(const std::optional<io::Json>& mode);

// Gives it the tensors "PREFIX.mean" and "PREFIX.std", or whichever two its mode needs.
void read_statistics(const std::filesystem::path& file, const std::string& prefix, Normalizer& normalizer);

}  // namespace tachy
