// X-VLA as LeRobot saves it.
#include "tasks/policy/formats/lerobot.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cctype>

#include "engine/settings.h"
#include "models/xvla/folder.h"
#include "tasks/policy/formats/robot_settings.h"

namespace tachy::xvla {
namespace {

namespace fs = std::filesystem;
using io::Json;

constexpr auto kImagenetStep = "xvla_imagenet_normalize";
constexpr int64_t kLongestSide = 1280;  // Of a frame, as the vision tower sees it.

int64_t count_or(const Json& config, const std::string& key, int64_t usual, int64_t highest = kWidest) {
  return config.find(key) ? config[key].integer(0, highest) : usual;
}

// An `action_mode`.
struct ActionSpace {
  std::string_view name;
  int64_t width = 0;  // In the model.
  int64_t kept = 0;   // Of those, for the robot. With 0, as many as the action has in config.json.
  std::vector<int64_t> grippers;
};

ActionSpace read_action_space(const Json& config) {
  const std::array<ActionSpace, 6> spaces{{{"ee6d", 20, 20, {9, 19}},
                                           {"joint", 14, 14, {6, 13}},
                                           {"agibot_ee6d", 20, 20},
                                           {"franka_joint7", 20, 7},
                                           {"so101_bimanual", 20, 12, {5, 11}},
                                           {"auto", size_or(config, "max_action_dim", 20, kMaxWidth)}}};
  const auto mode = config.find("action_mode");
  std::string name = mode ? mode->string() : "ee6d";
  std::ranges::transform(name, name.begin(), [](unsigned char letter) { return std::tolower(letter); });
  if (const auto* found = std::ranges::find(spaces, name, &ActionSpace::name); found != spaces.end()) return *found;
  throw config["action_mode"].unexpected("ee6d, joint, agibot_ee6d, franka_joint7, so101_bimanual or auto");
}

// The mode decides how wide LeRobot's actions are, whatever the data's were.
void fit_actions(const ActionSpace& space, const Json& config, PolicySpec& spec) {
  if (space.kept == 0 || space.kept == spec.action_width) return;
  if (spec.action.kind != Normalizer::Kind::identity) {
    throw config["output_features"]["action"]["shape"].unexpected(
        fmt::format("[{}], as the action_mode {} has it, since the actions are normalised", space.kept, space.name));
  }
  spec.action_width = space.kept;
  spec.action = {};
  spec.action_names.clear();
}

// The defaults are LeRobot's.
void read_transformer(const Json& config, Config& c) {
  c.width = size_or(config, "hidden_size", c.width);
  const double ratio = config.find("mlp_ratio") ? config["mlp_ratio"].number(0.5, 64) : 4;
  c.hidden = static_cast<int64_t>(static_cast<double>(c.width) * ratio);
  c.depth = size_or(config, "depth", c.depth);
  c.heads = size_or(config, "num_heads", c.heads);
  if (c.width % c.heads != 0) throw config["hidden_size"].unexpected(fmt::format("{} whole heads", c.heads));
  c.positions = size_or(config, "max_len_seq", c.positions);
  c.time_width = size_or(config, "dim_time", c.time_width, kMaxWidth);
  c.soft_prompts = count_or(config, "len_soft_prompts", c.soft_prompts);
  c.domains = size_or(config, "num_domains", c.domains);
  c.projections_by_domain = flag_or(config, "use_hetero_proj", false);
}

void read_settings(const Json& config, PolicySettings& settings) {
  refuse_unknown_switches(config, {"use_amp", "use_peft", "use_hetero_proj", "use_proprio"});
  config.refuse_if_set({"domain_feature_key"},
                       "Set it to null, and set this robot's domain_id in policy_preprocessor.json");
  settings.chunk = size_or(config, "chunk_size", 32, kMaxChunk);
  settings.steps = size_or(config, "num_denoising_steps", settings.steps, kMaxSteps);
  settings.takes_state = flag_or(config, "use_proprio", true);
  settings.state_width = size_or(config, "max_state_dim", 32, kMaxWidth);
}

// Padding is attended to, so its length matters.
bool read_padding_side(const LerobotPipeline& preprocessor) {
  if (const auto padding = preprocessor.setting("tokenizer_processor", "padding")) name_among(*padding, {"max_length"});
  const auto side = preprocessor.setting("tokenizer_processor", "padding_side");
  return side && name_among(*side, {"right", "left"}) == "left";
}

// LeRobot's step passes over a camera whose key has another form.
bool normalizes_images(const LerobotPipeline& preprocessor, const std::vector<Camera>& cameras) {
  const auto keys = preprocessor.setting(kImagenetStep, "image_keys");
  const auto is_normalized = [&](const Camera& camera) {
    return keys ? std::ranges::count(keys->items(), camera.key, &Json::string) > 0
                : camera.key.starts_with("observation.images");
  };
  const bool first = is_normalized(cameras.front());
  if (std::ranges::all_of(cameras, [&](const Camera& camera) { return is_normalized(camera) == first; })) return first;
  throw Error("{}: {} normalises only some of the cameras; expected all or none", preprocessor.file(), kImagenetStep);
}

// LeRobot counts `empty_cameras` once more at each load, even if config.json lists them already.
int64_t count_views(const Json& config) {
  int64_t views = count_or(config, "empty_cameras", 0, kMaxCameras);
  for (const auto& [key, feature] : config["input_features"].members()) {
    views += read_feature_type(feature) == "VISUAL" ? 1 : 0;
  }
  return std::max(views, size_or(config, "num_image_views", 1, 2 * kMaxCameras));
}

void read_image_size(const Json& config, PolicySettings& settings) {
  settings.image_size = 0;
  if (const auto size = config.find("resize_imgs_with_padding")) {
    const std::vector<Json> sides = size->items();
    if (sides.size() != 2 || sides[0].integer(1, kLongestSide) != sides[1].integer(1, kLongestSide)) {
      throw size->unexpected("null, or a square such as [224, 224]");
    }
    settings.image_size = sides[0].integer(1, kLongestSide);
  }
}

// Frames that are not scaled have the size that config.json gives, unless a robot file states another.
void read_frame_sizes(const Json& features, PolicySpec& spec) {
  for (Camera& camera : spec.cameras) {
    const Json shape = features[camera.key]["shape"];
    const std::vector<Json> sides = shape.items();
    if (sides.size() != 3) throw shape.unexpected("[3, height, width]");
    const size_t first = sides[0].integer(1, kMaxFrameSide) == 3 ? 1 : 0;
    camera.height = sides[first].integer(1, kMaxFrameSide);
    camera.width = sides[first + 1].integer(1, kMaxFrameSide);
  }
}

void settle_frame_size(const PolicySpec& spec, Config& c) {
  c.frame_height = c.frame_width = spec.settings.image_size;
  if (spec.settings.image_size > 0) return;
  c.frame_height = spec.cameras.front().height;
  c.frame_width = spec.cameras.front().width;
  for (const Camera& camera : spec.cameras) {
    const bool is_alike = camera.height == c.frame_height && camera.width == c.frame_width;
    if (is_alike && std::max(camera.height, camera.width) <= kLongestSide) continue;
    throw Error(
        "the frames of {} are {}x{}; without resize_imgs_with_padding in config.json, expected one size for all "
        "cameras, with at most {} pixels a side",
        camera.key, camera.width, camera.height, kLongestSide);
  }
}

}  // namespace

Saved read_folder(const fs::path& folder, const std::optional<std::string>& robot_name) {
  constexpr auto kSteps = std::to_array<LerobotPipeline::Expected>({{"rename_observations_processor"},
                                                                    {"tokenizer_processor", true, true},
                                                                    {"xvla_image_to_float"},
                                                                    {kImagenetStep, true},
                                                                    {"xvla_add_domain_id", false, true},
                                                                    {"normalizer_processor", true}});
  const Json config = Json::read(folder / "config.json");
  Saved saved;
  auto& [spec, c, pads_left] = saved;
  read_settings(config, spec.settings);
  read_image_size(config, spec.settings);
  read_transformer(config, c);
  read_florence_config(config["florence_config"], c);
  const ActionSpace space = read_action_space(config);
  spec.settings.action_width = space.width;
  c.grippers = space.grippers;
  c.views = count_views(config);
  read_common_settings(folder, config, spec);

  RobotFile robot(robot_name, "xvla");
  refuse_recorded_settings(robot);
  const LerobotPipeline preprocessor(folder / "policy_preprocessor.json", kSteps);
  read_processors(folder, config, preprocessor, robot, spec);
  fit_actions(space, config, spec);
  pads_left = read_padding_side(preprocessor);
  c.imagenet_statistics = normalizes_images(preprocessor, spec.cameras);
  if (const auto domain = preprocessor.setting("xvla_add_domain_id", "domain_id")) {
    c.domain = domain->integer(0, c.domains - 1);
  }
  if (spec.settings.image_size == 0) read_frame_sizes(config["input_features"], spec);
  robot.add_defaults(R"({"truncate_prompts": false})", "default");
  apply_robot_settings(robot, spec);
  settle_frame_size(spec, c);
  return saved;
}

}  // namespace tachy::xvla
