// What LeRobot's folder says about a SmolVLA.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "engine/checkpoint.h"
#include "models/smolvla/smolvla.h"

namespace tachy::smolvla {

// Reading it takes no weights, so the config still has the published sizes.
struct Saved {
  PolicySpec spec{.title = "SmolVLA",
                  .settings = {.image_size = 512, .takes_state = true, .centred = false},
                  .prompt_format = PromptFormat::raw_task,
                  .token_limit = 48};
  Config config;
  // These three are 0 where the weights decide.
  int64_t most_language_layers = 0;
  int64_t expert_layers = 0;
  int64_t vision_heads = 0;
  std::filesystem::path backbone;  // The subfolder that has the backbone's config.json, if one does.
};

Saved read_folder(const std::filesystem::path& folder, const std::optional<std::string>& robot);

// Sets the config's sizes from the tensors. Throws unless they are exactly the model's.
std::unique_ptr<Checkpoint> read_checkpoint(Saved& saved);

// The processing of `adapt_to_pi_aloha`.
std::shared_ptr<const Processing> aloha_processing();

}  // namespace tachy::smolvla
