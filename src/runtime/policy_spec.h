#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "models/pi05/pi05.h"
#include "runtime/chunking.h"
#include "runtime/normalizer.h"

namespace tachy {

struct Camera {
  std::string key;                 // The model's name for it.
  std::vector<std::string> names;  // What an observation may call it: its key, and keys that are renamed to it.
};

// All that a checkpoint says about its policy, apart from the weights.
struct PolicySpec {
  std::filesystem::path weights;
  std::filesystem::path tokenizer;  // Where it would be; most checkpoints have none.
  pi05::Config settings;            // Widths, depths and vocabulary are for the weights to say.

  std::vector<Camera> cameras;  // In the order in which the model sees them.
  int64_t token_limit = 0;
  int64_t state_width = 0;
  int64_t action_width = 0;    // Without its padding.
  int64_t executed_steps = 0;  // How much of a chunk the robot is meant to execute.
  Normalizer state;
  Normalizer action;
  std::vector<size_t> relative_dimensions;  // Of the action: the model predicts their distance from the state.

  ChunkingSettings chunking;

  // The keys of a request whose values, one after another, are the state.
  std::vector<std::string> state_keys{"observation.state"};
  std::optional<std::string> default_prompt;

  std::vector<std::string> choices;   // Each setting that the files leave open: what was chosen, and by whom.
  std::vector<std::string> warnings;  // About the files.
};

}  // namespace tachy
