// From what a user calls a model to a policy's description, whichever trainer saved it.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "tasks/policy/processing/processor.h"

namespace tachy {

// What a checkpoint may not say about itself.
struct SourceOptions {
  std::optional<std::filesystem::path> tokenizer;
  std::optional<std::string> robot;  // A preset's name, or a robot file.
};

// The name of the toy policy that is installed with tachy, and its folder. Throws if that is missing.
inline constexpr auto kDemo = "demo";
std::filesystem::path demo_folder();

// `model` is a folder, or else kDemo or the id of a model in the hub's cache. Reads no weights, and needs no tokenizer.
PolicySpec read_policy(const std::string& model, const SourceOptions& options);
// The same, with its tokenizer.
Processor open_policy(const std::string& model, const SourceOptions& options);

}  // namespace tachy
