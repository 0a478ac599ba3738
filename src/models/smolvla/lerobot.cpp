// SmolVLA as LeRobot saves it, from release 0.4 on.
#include "tasks/policy/formats/lerobot.h"

#include <algorithm>
#include <array>

#include "engine/settings.h"
#include "io/hub.h"
#include "models/smolvla/folder.h"
#include "tasks/policy/formats/robot_settings.h"
#include "tasks/policy/processing/aloha.h"

namespace tachy::smolvla {
namespace {

namespace fs = std::filesystem;
using io::Json;

constexpr int64_t kMostLayers = 1024;

// LeRobot takes 0 and anything below it for "none" or "all".
int64_t count_or(const Json& config, const std::string& key, int64_t usual) {
  return config.find(key) ? std::max<int64_t>(config[key].integer(-kMostLayers, kMostLayers), 0) : usual;
}

double period_or(const Json& config, const std::string& key, double usual) {
  return config.find(key) ? config[key].number(1e-12, 1e12) : usual;
}

// Unlike an absent size, a null one turns scaling off.
void read_image_size(const Json& config, PolicySettings& settings) {
  for (const auto& [key, size] : config.members()) {
    if (key != "resize_imgs_with_padding") continue;
    const std::vector<Json> sides = size.is_list() ? size.items() : std::vector<Json>();
    if (sides.size() != 2 || sides[0].integer(1, 2048) != sides[1].integer(1, 2048)) {
      throw size.unexpected("a square, such as [512, 512]");
    }
    settings.image_size = sides[0].integer(1, 2048);
  }
}

// An absent field has the same default in LeRobot as here.
void read_settings(const Json& config, Saved& saved) {
  require(config, "every SmolVLA that LeRobot can run", {{"use_cache", "true"}});
  refuse_unknown_switches(config, {"use_amp", "use_cache", "use_peft"});
  PolicySettings& settings = saved.spec.settings;
  settings.chunk = size_or(config, "chunk_size", settings.chunk, kMaxChunk);
  settings.steps = size_or(config, "num_steps", settings.steps, kMaxSteps);
  settings.state_width = size_or(config, "max_state_dim", settings.state_width, kMaxWidth);
  settings.action_width = size_or(config, "max_action_dim", settings.action_width, kMaxWidth);
  read_image_size(config, settings);

  Config& c = saved.config;
  c.min_period = period_or(config, "min_period", c.min_period);
  c.max_period = period_or(config, "max_period", c.max_period);
  saved.most_language_layers = count_or(config, "num_vlm_layers", c.language.depth);
  saved.expert_layers = count_or(config, "num_expert_layers", 0);
  const auto mode = config.find("attention_mode");
  const bool has_cross_attention = !mode || name_among(*mode, {"cross_attn", "self_attn"}) == "cross_attn";
  c.self_attention_period = has_cross_attention ? count_or(config, "self_attn_every_n_layers", 2) : 1;
}

// The number of cameras that LeRobot's policy looks for, once it has added those of `empty_cameras`.
int64_t count_slots(const Json& features, int64_t empty_cameras) {
  int64_t slots = 0;
  for (const auto& [key, feature] : features.members()) slots += read_feature_type(feature) == "VISUAL" ? 1 : 0;
  for (int64_t i = 0; i < empty_cameras; ++i) {
    slots += features.find(fmt::format("observation.images.empty_camera_{}", i)) ? 0 : 1;
  }
  return slots;
}

// The defaults are transformers'.
void read_backbone_config(const Json& file, Saved& saved) {
  const Json vision = file["vision_config"];
  const Json text = file["text_config"];
  require(vision, "SmolVLM", {{"hidden_act", R"("gelu_pytorch_tanh")"}});
  require(text, "SmolVLM", {{"model_type", R"("llama")"}, {"hidden_act", R"("silu")"}});
  saved.vision_heads = size_or(vision, "num_attention_heads", 16);
  saved.config.vision.epsilon = number_or(vision, "layer_norm_eps", 1e-6F);
  saved.config.epsilon = number_or(text, "rms_norm_eps", 1e-6F);
  saved.config.head_dim =
      size_or(text, "head_dim", size_or(text, "hidden_size", 4096) / size_or(text, "num_attention_heads", 32));
  if (saved.config.head_dim < 2 || saved.config.head_dim % 2 != 0) throw text.unexpected("heads of an even size");
}

// The checkpoint only names its backbone. The tensors give most sizes, but not those of a head.
void read_backbone(const fs::path& folder, const Json& config, Saved& saved) {
  const auto given = config.find("vlm_model_name");
  if (!given) return;
  const std::string name = given->string();
  if (name.empty()) throw given->unexpected("a folder or a model on the hub");
  std::error_code unreadable;
  const bool is_near = fs::exists(folder / name / "config.json", unreadable);
  const std::optional<fs::path> place = is_near ? folder / name : io::find_model(name);
  if (is_near && fs::path(name).is_relative() && std::ranges::count(fs::path(name), "..") == 0) saved.backbone = name;
  if (place && fs::exists(*place / "config.json", unreadable)) {
    read_backbone_config(Json::read(*place / "config.json"), saved);
  } else if (!(fs::path(name) / "").parent_path().filename().string().starts_with("SmolVLM")) {
    throw Error(
        "the backbone {:.200} is neither a folder nor in the hub's cache, so the size of its heads is unknown. Set "
        "vlm_model_name in config.json to a folder that has its config.json",
        io::json_string(name));
  }
}

void adapt_to_aloha(const Json& setting, PolicySpec& spec) {
  if (std::min(spec.state_width, spec.action_width) < aloha::kWidth) {
    throw setting.unexpected(fmt::format("false: an ALOHA's state and actions have {} values", aloha::kWidth));
  }
  spec.processing = aloha_processing();
  // LeRobot steers towards a previous chunk without converting it back, and so towards mirrored joints.
  spec.settings.continues = false;
}

}  // namespace

Saved read_folder(const fs::path& folder, const std::optional<std::string>& robot_name) {
  constexpr auto kSteps = std::to_array<LerobotPipeline::Expected>({{"rename_observations_processor"},
                                                                    {"pi0_new_line_processor", true, true},
                                                                    {"tokenizer_processor", true, true},
                                                                    {"relative_actions_processor"},
                                                                    {"normalizer_processor", true}});
  const Json config = Json::read(folder / "config.json");
  Saved saved;
  PolicySpec& spec = saved.spec;
  read_settings(config, saved);
  read_backbone(folder, config, saved);
  read_common_settings(folder, config, spec);
  if (flag_or(config, "add_image_special_tokens", false)) {
    const int64_t empty = config.find("empty_cameras") ? config["empty_cameras"].integer(0, kMaxCameras) : 0;
    saved.config.marks = {.empty_cameras = empty, .slots = count_slots(config["input_features"], empty)};
  }

  RobotFile robot(robot_name, "smolvla");
  refuse_recorded_settings(robot);
  const LerobotPipeline preprocessor(folder / "policy_preprocessor.json", kSteps);
  // The step before it adds its newline to this one alone.
  if (const auto key = preprocessor.setting("tokenizer_processor", "task_key")) name_among(*key, {"task"});
  read_processors(folder, config, preprocessor, robot, spec);
  if (flag_or(config, "adapt_to_pi_aloha", false)) adapt_to_aloha(config["adapt_to_pi_aloha"], spec);
  robot.add_defaults(R"({"truncate_prompts": false})", "default");
  apply_robot_settings(robot, spec);
  return saved;
}

}  // namespace tachy::smolvla
