// What LeRobot's folder says about an X-VLA.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "engine/checkpoint.h"
#include "io/json.h"
#include "models/xvla/xvla.h"

namespace tachy::xvla {

// The defaults are the published model's.
struct Saved {
  PolicySpec spec{.title = "X-VLA",
                  .settings = {.chunk = 30,
                               .action_width = 20,
                               .state_width = 20,
                               .takes_state = true,
                               .centred = false,
                               .continues = false},
                  .prompt_format = PromptFormat::own,
                  .token_limit = 50};
  Config config;
  bool pads_left = false;  // The prompt.
};

Saved read_folder(const std::filesystem::path& folder, const std::optional<std::string>& robot);
// `florence_config`, as transformers or as Microsoft's own code writes it.
void read_florence_config(const io::Json& file, Config& config);

// Sets the config's layout. Throws unless the tensors are exactly the model's.
std::unique_ptr<Checkpoint> read_checkpoint(const PolicySpec& spec, Config& config);

}  // namespace tachy::xvla
