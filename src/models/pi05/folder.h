// What a trainer's folder says about a π0.5 or a π0. Reading it takes no weights.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include <memory>
#include "engine/checkpoint.h"
#include "models/pi05/pi05.h"
#include "tasks/policy/policy_spec.h"

namespace tachy::pi05 {

struct Saved {
  explicit Saved(Config::Variant variant) : config{.variant = variant} {
    spec.title = variant == Config::Variant::pi0 ? "π0" : "π0.5";
    spec.settings.takes_state = variant == Config::Variant::pi0;
  }

  PolicySpec spec;
  Config config;  // Of what neither `spec.settings` nor the weights say.
};

// `robot` is a preset or a robot file. openpi's folder holds only weights and statistics, so it needs one.
Saved read_lerobot_folder(const std::filesystem::path& folder, const std::optional<std::string>& robot = {});
Saved read_openpi_folder(const std::filesystem::path& folder, const std::optional<std::string>& robot);

// For weights that come without a description: their variant and padded widths, and the defaults otherwise.
Config config_from_weights(const std::filesystem::path& file);

// Sets the config's widths, depths and vocabulary from the tensors. Throws unless they are exactly the model's.
std::unique_ptr<Checkpoint> read_checkpoint(const std::filesystem::path& file, Config& config);

}  // namespace tachy::pi05
