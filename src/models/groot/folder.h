// What a trainer's folder says about a GR00T. Reading it takes no weights.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "engine/checkpoint.h"
#include "io/json.h"
#include "models/groot/groot.h"
#include "models/groot/scaling.h"
#include "tasks/policy/policy_spec.h"

namespace tachy::groot {

inline constexpr auto kPublishedBackbone = "nvidia/Cosmos-Reason2-2B";
inline constexpr auto kLiberoTag = "libero_sim";
// What LeRobot's LIBERO calls the camera that is NVIDIA's "wrist_image".
inline constexpr auto kLiberoWrist = "observation.images.image2";
// NVIDIA's LIBERO rollouts execute so much of a chunk.
inline constexpr int64_t kLiberoSteps = 8;

struct Saved {
  Saved();

  Config config;
  PolicySpec spec;
  Scaling scaling;
  bool formalizes = true;                        // Whether the prompt loses its capitals and its punctuation.
  float ramp_rate = 6;                           // Of real-time chunking.
  int64_t repeats = 1;                           // How often the prompt shows all the frames.
  std::vector<std::filesystem::path> consulted;  // Other folders that were read.
};

Saved read_lerobot_folder(const std::filesystem::path& folder);
// It holds several embodiments.
Saved read_nvidia_folder(const std::filesystem::path& folder, const std::optional<std::string>& embodiment);

// Throws unless the tensors are exactly the model's. Sets the vocabulary, and keeps only the config's embodiment.
std::unique_ptr<Checkpoint> read_checkpoint(const std::filesystem::path& file, Config& config);

// The parts that both layouts have.

[[noreturn]] void refuse_version(const std::filesystem::path& folder, std::string_view version);
// Of a folder in NVIDIA's layout.
void require_version(const std::filesystem::path& folder);
// A model that a file of `folder` names: inside that, at a path, or in the hub's cache.
std::optional<std::filesystem::path> find_named(const std::filesystem::path& folder, const std::string& name);
// NVIDIA's config.json, and the backbone's that it names.
void read_model(const io::Json& config, const std::filesystem::path& folder, Saved& saved);
// The settings that NVIDIA's processor and LeRobot's step share, and the backbone's processor and tokenizer.
void read_framing(const io::Json& settings, const std::filesystem::path& folder, Saved& saved);
// The state and the actions of one embodiment, by their groups. `switches` has use_percentiles and
// use_relative_action. The chunk becomes no longer than the embodiment's.
void read_groups(const io::Json& modalities, const io::Json& statistics, const io::Json& switches, Saved& saved);
// Puts the action's group "gripper" in LIBERO's terms.
void flip_gripper(Saved& saved);

}  // namespace tachy::groot
