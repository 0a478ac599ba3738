#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tasks/policy/chunking.h"
#include "tasks/policy/processing/limits.h"
#include "tasks/policy/processing/normalizer.h"
#include "tasks/policy/processing/prompt.h"
#include "tasks/policy/processing/risks.h"

namespace tachy {

class Processing;

inline constexpr auto kUsualTokenizer = "google/paligemma-3b-pt-224";

struct Camera {
  std::string key;                 // The model's name for it.
  std::vector<std::string> names;  // What an observation may call it: its key, and keys that are renamed to it.
  bool optional = false;           // Whether a request may lack its image.
  bool bgr = false;
  int64_t width = 0;  // These two of training's frames, or 0 if they are unknown.
  int64_t height = 0;
  Normalizer normalizer;  // Of each channel, from values in [0, 1]. The family's graph applies it.
};

// Some consecutive dimensions of a state or an action, such as "left_arm".
struct JointGroup {
  std::string name;
  int64_t width = 0;
  bool is_libero_gripper = false;  // Then it is -1 or 1, where NVIDIA's clients expect 1 or 0.
};

// The sizes of a policy's inputs and outputs, and how it pads its images.
struct PolicySettings {
  int64_t image_size = 224;  // Of the square that the graph scales frames to fit; 0 if they come at a fixed size.
  int64_t chunk = 50;
  int64_t action_width = 32;  // These two with their padding.
  int64_t state_width = 32;
  int64_t steps = 10;        // Of its sampler; 0 if it has none.
  bool takes_state = false;  // As an input of its own, and not as text.
  float border = -1;         // What pads an image, whose values lie in [-1, 1].
  bool centred = true;       // Or else all padding is at the top and left.

  std::optional<int64_t> noise_rows;  // If not the chunk's. They are as wide as a padded action.
  int64_t noise_draws = 1;            // LeRobot draws those rows in so many equal parts, and so does the plug-in.
  int64_t environment_width = 0;
  // How many ticks ago each frame of a camera was taken, oldest first. The states' ages are the environment's too.
  std::vector<int64_t> frame_ages{0};
  std::vector<int64_t> state_ages{0};
  bool needs_every_camera = false;
  bool continues = true;  // Whether it has real-time chunking.

  [[nodiscard]] int64_t noise_height() const { return noise_rows.value_or(chunk); }
  [[nodiscard]] int64_t noise_size() const { return noise_height() * action_width; }
};

// All that a checkpoint and a robot file say about a policy, apart from the weights. A new field goes into
// identity.cpp too.
struct PolicySpec {
  std::string title;                // Of the architecture, such as "π0.5".
  std::filesystem::path weights;    // Empty for random ones.
  std::filesystem::path tokenizer;  // Where it is, or else where it would be; most checkpoints have none.
  PolicySettings settings;

  std::vector<Camera> cameras;               // In the order in which the model sees them.
  std::vector<std::string> ignored_cameras;  // A request may hold them, and the model does not see them.
  bool antialias = false;                    // Whether frames are scaled as openpi scales them.

  std::string tokenizer_name = kUsualTokenizer;  // On the hub.
  bool own_tokenizer = true;                     // Whether `tokenizer` is the checkpoint's.
  PromptFormat prompt_format = PromptFormat::task_and_state;
  int64_t token_limit = 0;
  bool truncate_prompts = false;
  bool pad_state_text = false;  // To `settings.state_width` values.

  int64_t state_width = 0;
  int64_t action_width = 0;    // Without its padding.
  int64_t executed_steps = 0;  // How much of a chunk the robot is meant to execute.
  // Each is empty, or has a name for every dimension.
  std::vector<std::string> state_names;
  std::vector<std::string> action_names;
  Normalizer state;
  Normalizer action;
  Normalizer environment;
  std::vector<size_t> relative_dimensions;  // Of the action: the model predicts their distance from the state.
  bool aloha = false;                       // Whether states and actions are in ALOHA's terms; see aloha.h.
  ActionLimits limits;

  ChunkingSettings chunking;
  int64_t trained_delay = 0;  // The longest that training pinned; it bounds a request's in the `trained` mode.
  std::optional<double> ensemble_coefficient;  // Of temporal ensembling; see history.h.
  // The family's own steps, if it has any. Their settings belong in its network's identity.
  std::shared_ptr<const Processing> processing;

  // The keys of a request whose values, one after another, are the state.
  std::vector<std::string> state_keys{"observation.state"};
  std::vector<std::string> ignored_keys;  // They look like misspelt keys of a request, and are not.
  std::optional<std::string> default_prompt;
  Risks allowed;
  std::string metadata = "{}";  // A JSON object for a server to hand its clients.
  // What GR00T's protocol calls the parts of a request. Without groups, a state or an action is one part.
  std::vector<JointGroup> state_groups;
  std::vector<JointGroup> action_groups;
  std::string prompt_key;

  std::vector<std::string> choices;   // Each setting that the files leave open: what was chosen, and by whom.
  std::vector<std::string> warnings;  // About the files.

  [[nodiscard]] bool has_prompt() const { return prompt_format != PromptFormat::none; }
};

}  // namespace tachy
