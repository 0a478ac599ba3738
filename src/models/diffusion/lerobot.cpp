#include "models/diffusion/lerobot.h"

#include <algorithm>
#include <numeric>

#include "engine/settings.h"
#include "tasks/policy/formats/lerobot.h"
#include "tasks/policy/formats/robot_settings.h"

namespace tachy::diffusion {
namespace {

using io::Json;

constexpr int64_t kPresetJoints = 6;  // As on an SO-101.
constexpr int64_t kMostTicks = 16;
constexpr int64_t kMostLevels = 8;
constexpr int64_t kLongestKernel = 63;
constexpr int64_t kLongestSide = 4096;

void observe_ticks(int64_t ticks, PolicySettings& settings) {
  std::vector<int64_t> ages(ticks);
  std::iota(ages.rbegin(), ages.rend(), 0);
  settings.frame_ages = settings.state_ages = ages;
}

std::optional<Size> read_size(const std::optional<Json>& given) {
  if (!given) return std::nullopt;
  const std::vector<Json> sides = given->items();
  if (sides.size() != 2) throw given->unexpected("a height and a width");
  return Size{sides[0].integer(1, kLongestSide), sides[1].integer(1, kLongestSide)};
}

void read_encoder(const Json& json, Config& c) {
  if (const auto name = json.find("vision_backbone"))
    c.backbone = nn::ResNet::published(name->choice(nn::ResNet::names()));
  c.backbone.group_norm = flag_or(json, "use_group_norm", false);
  c.keypoints = size_or(json, "spatial_softmax_num_keypoints", c.keypoints);
  c.encoder_per_camera = flag_or(json, "use_separate_rgb_encoder_per_camera", c.encoder_per_camera);
  c.resize = read_size(json.find("resize_shape"));
  // After a resize, only the ratio counts.
  if (!c.resize) {
    c.crop = read_size(json.find("crop_shape"));
  } else if (const auto ratio = json.find("crop_ratio")) {
    const auto cropped = [&](int64_t side) { return static_cast<int64_t>(side * ratio->number(0, 1)); };
    c.crop = Size{cropped(c.resize->at(0)), cropped(c.resize->at(1))};
    if (std::ranges::min(*c.crop) == 0) throw ratio->unexpected("one that leaves a pixel");
  }
}

UnetConfig read_unet(const Json& json) {
  UnetConfig c;
  c.horizon = size_or(json, "horizon", c.horizon, kMaxChunk);
  c.kernel = size_or(json, "kernel_size", c.kernel, kLongestKernel);
  c.groups = size_or(json, "n_groups", c.groups);
  c.time_width = size_or(json, "diffusion_step_embed_dim", c.time_width);
  c.film_scales = flag_or(json, "use_film_scale_modulation", c.film_scales);
  if (const auto widths = json.find("down_dims")) {
    c.widths.clear();
    for (const Json& width : widths->items()) c.widths.push_back(width.integer(1, kWidest));
    if (c.widths.empty() || std::ssize(c.widths) > kMostLevels) throw widths->unexpected("from 1 to 8 widths");
  }
  if (c.kernel % 2 == 0) throw json["kernel_size"].unexpected("an odd number");
  if (c.time_width % 2 != 0 || c.time_width < 4)
    throw json["diffusion_step_embed_dim"].unexpected("an even number above 2");
  if (const int64_t factor = int64_t{1} << c.widths.size(); c.horizon % factor != 0) {
    throw Error("config.json: horizon is {}; expected a multiple of {} for these down_dims", c.horizon, factor);
  }
  const auto check_groups = [](int64_t width, int64_t groups) {
    if (width % groups == 0 && width > groups) return;
    throw Error("config.json: down_dims has {}; expected {} equal groups of at least 2 channels", width, groups);
  };
  for (const int64_t width : c.widths) check_groups(width, c.groups);
  check_groups(c.widths[0], UnetConfig::kFinalGroups);
  return c;
}

Schedule read_schedule(const Json& json) {
  Schedule s;
  if (const auto name = json.find("noise_scheduler_type")) {
    s.sampler = static_cast<Schedule::Sampler>(name->choice({"DDPM", "DDIM"}));
  }
  if (const auto name = json.find("beta_schedule")) {
    s.betas = static_cast<Schedule::Betas>(name->choice({"squaredcos_cap_v2", "linear", "scaled_linear"}));
  }
  if (const auto name = json.find("prediction_type")) s.predicts_sample = name->choice({"epsilon", "sample"}) == 1;
  if (const auto beta = json.find("beta_start")) s.first_beta = beta->number(0, 1);
  if (const auto beta = json.find("beta_end")) s.last_beta = beta->number(0, 1);
  s.training_steps = size_or(json, "num_train_timesteps", s.training_steps);
  s.clip = number_or(json, "clip_sample_range", 1);
  if (!flag_or(json, "clip_sample", true)) s.clip.reset();
  return s;
}

// Of settings that a robot file can change too.
void check_fit(const PolicySpec& spec, const Config& c) {
  if (const int64_t most = std::min(c.schedule.training_steps, kMaxSteps); spec.settings.steps > most) {
    throw Error(
        "the policy would take {} denoising steps; expected at most {}. Set num_inference_steps in config.json, or "
        "denoising_steps in a robot file",
        spec.settings.steps, most);
  }
  if (!spec.settings.takes_state) throw Error("config.json: input_features has no observation.state; expected one");
  for (const Camera& camera : spec.cameras) {
    if (const Camera& first = spec.cameras.front(); camera.height != first.height || camera.width != first.width) {
      throw Error("{} is {}x{}, but {} is {}x{}; expected cameras of one size", camera.key, camera.width, camera.height,
                  first.key, first.width, first.height);
    }
    if (c.crop && !c.resize && (c.crop->at(0) > camera.height || c.crop->at(1) > camera.width)) {
      throw Error("config.json: crop_shape is [{}, {}]; expected it to fit in frames of {}x{}", c.crop->at(0),
                  c.crop->at(1), camera.width, camera.height);
    }
  }
}

}  // namespace

Saved::Saved() {
  spec.title = "Diffusion Policy";
  spec.prompt_format = PromptFormat::none;
  spec.settings = {.image_size = 0,
                   .chunk = 32,
                   .action_width = kPresetJoints,
                   .state_width = kPresetJoints,
                   .steps = config.schedule.training_steps,
                   .takes_state = true,
                   .needs_every_camera = true,
                   .continues = false};
  observe_ticks(2, spec.settings);
}

Saved read_folder(const std::filesystem::path& folder, const std::optional<std::string>& robot_name) {
  const Json json = Json::read(folder / "config.json");
  refuse_unknown_switches(json, {"use_amp", "use_peft", "use_group_norm", "use_separate_rgb_encoder_per_camera",
                                 "use_film_scale_modulation"});
  Saved saved;
  auto& [spec, c] = saved;
  read_encoder(json, c);
  c.unet = read_unet(json);
  c.schedule = read_schedule(json);

  spec.weights = find_lerobot_weights(folder, json);
  spec.settings.steps = size_or(json, "num_inference_steps", c.schedule.training_steps);
  const int64_t ticks = size_or(json, "n_obs_steps", 2, std::min(kMostTicks, c.unet.horizon));
  observe_ticks(ticks, spec.settings);
  // The horizon starts at the oldest tick, and LeRobot executes no more than is left of it.
  spec.settings.chunk = std::min(size_or(json, "n_action_steps", spec.settings.chunk), c.unet.horizon - ticks + 1);
  spec.executed_steps = spec.settings.chunk;

  const RobotFile robot(robot_name, "diffusion");
  refuse_recorded_settings(robot);
  read_plain_processors(folder, json, robot, spec);
  apply_robot_settings(robot, spec);
  check_fit(spec, c);
  return saved;
}

}  // namespace tachy::diffusion
