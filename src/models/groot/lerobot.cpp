// The folder that LeRobot saves. Its processor steps hold the robot, and only its base model holds the sizes.
#include <fmt/format.h>

#include <algorithm>

#include "engine/model.h"
#include "engine/settings.h"
#include "models/groot/folder.h"
#include "tasks/policy/action_model.h"
#include "tasks/policy/formats/joint_names.h"
#include "tasks/policy/formats/lerobot.h"
#include "tasks/policy/formats/robot_settings.h"

namespace tachy::groot {
namespace {

namespace fs = std::filesystem;
using io::Json;

constexpr auto kPublishedBase = "nvidia/GR00T-N1.7-3B";
constexpr auto kRename = "rename_observations_processor";
constexpr auto kPack = "groot_n1_7_pack_inputs_v1";
constexpr auto kEncode = "groot_n1_7_vlm_encode_v1";
constexpr auto kDecodeGroups = "groot_n1_7_action_decode_v1";
constexpr auto kDecodeFlat = "groot_action_unpack_unnormalize_v2";
constexpr auto kImages = "observation.images.";

constexpr auto kBefore = std::to_array<LerobotPipeline::Expected>({{kRename}, {kPack, true}, {kEncode, true}});
constexpr auto kAfter = std::to_array<LerobotPipeline::Expected>({{kDecodeGroups}, {kDecodeFlat}});

Json settings_of(const LerobotPipeline& pipeline, const std::string& step) {
  for (const Json& each : Json::read(pipeline.file())["steps"].items()) {
    if (each.find("registry_name") && each["registry_name"].string() == step) return each["config"];
  }
  throw Error("{} lacks the step {}, which the policy needs; copy the file from the training run", pipeline.file(),
              step);
}

void read_base(const fs::path& folder, const Json& config, Saved& saved) {
  const std::string name = config.find("base_model_path") ? config["base_model_path"].string() : kPublishedBase;
  if (config.find("tokenizer_assets_repo")) refuse_version(folder, "N1.5");
  if (const auto base = find_named(folder, name); base && exists(*base / "config.json")) {
    require_version(*base);
    read_model(Json::read(saved.consulted.emplace_back(*base) / "config.json"), folder, saved);
  } else if (name != kPublishedBase) {
    saved.spec.warnings.push_back(
        fmt::format("the base model {:.200} is not on this machine, so its settings are taken to be those of {}",
                    io::json_string(name), kPublishedBase));
  }
  PolicySettings& settings = saved.spec.settings;
  settings.steps = size_or(config, "num_inference_timesteps", settings.steps, kMaxSteps);
  if (const auto rate = config.find("rtc_ramp_rate")) saved.ramp_rate = static_cast<float>(rate->number(1e-3, 1e3));
}

// Those that `keys` name, in that order; or else all of them, by the alphabet.
void order_cameras(const std::optional<Json>& keys, PolicySpec& spec) {
  std::vector<Camera> others = std::exchange(spec.cameras, {});
  std::ranges::sort(others, {}, &Camera::key);
  for (const Json& key : keys ? keys->items() : std::vector<Json>()) {
    auto found = std::ranges::find(others, kImages + key.string(), &Camera::key);
    if (found == others.end() && key.string() == "wrist_image")
      found = std::ranges::find(others, kLiberoWrist, &Camera::key);
    if (found == others.end()) continue;
    spec.cameras.push_back(*found);
    others.erase(found);
  }
  const bool were_named = !spec.cameras.empty();
  for (const Camera& camera : others) {
    if (!were_named && (camera.key.starts_with(kImages) || others.size() == 1)) {
      spec.cameras.push_back(camera);
    } else {
      spec.ignored_cameras.insert(spec.ignored_cameras.end(), camera.names.begin(), camera.names.end());
    }
  }
}

void read_inputs(const Json& features, const LerobotPipeline& before, PolicySpec& spec) {
  const auto renames = before.setting(kRename, "rename_map");
  spec.cameras = read_cameras(features, renames);
  order_cameras(before.setting(kPack, "video_modality_keys"), spec);
  if (spec.cameras.empty()) throw features.unexpected(fmt::format("a camera whose key starts with {}", kImages));
  for (Camera& camera : spec.cameras) read_exact_size(features[camera.key]["shape"], camera);
  read_state_key(renames, spec);
}

// Without groups, the steps have a minimum and a maximum for each value.
std::vector<Interval> read_flat(const LerobotPipeline& pipeline, const std::string& step, const std::string& feature,
                                Normalizer& normalizer) {
  require(settings_of(pipeline, step), "GR00T N1.7", {{"normalize_min_max", "true"}});
  const std::optional<Statistics> statistics = pipeline.statistics(step);
  if (!statistics) throw Error("{} has no statistics for {}. {}", pipeline.file(), feature, kStatisticsFix);
  normalizer = *Normalizer::named("MIN_MAX");
  statistics->fill(feature, normalizer);
  std::vector<Interval> intervals(normalizer.first.size());
  std::ranges::transform(normalizer.first, normalizer.second, intervals.begin(), [](double low, double high) {
    return Interval{static_cast<float>(low), static_cast<float>(high)};
  });
  return intervals;
}

void read_scaling(const Json& config, const LerobotPipeline& before, const LerobotPipeline& after, Saved& saved) {
  PolicySpec& spec = saved.spec;
  Scaling& scaling = saved.scaling;
  // The policy's setting replaces the step's.
  std::string transform = "none";
  if (const auto given = config.find_set("action_decode_transform"))
    transform = name_among(*given, {"none", "libero", "auto"});
  const bool is_libero =
      transform == "libero" || (transform == "auto" && config["embodiment_tag"].string() == kLiberoTag);
  if (after.has(kDecodeGroups) == after.has(kDecodeFlat)) {
    throw Error("{} must have one of the steps {} and {}; copy it from the training run", after.file(), kDecodeGroups,
                kDecodeFlat);
  }
  if (after.has(kDecodeGroups)) {
    const Json decode = settings_of(after, kDecodeGroups);
    read_groups(decode["modality_config"], decode["raw_stats"], decode, saved);
    if (is_libero) flip_gripper(saved);
  } else {
    scaling.action.assign(spec.settings.chunk, read_flat(after, kDecodeFlat, "action", spec.action));
    scaling.clips_actions = flag_or(settings_of(after, kDecodeFlat), "clip_normalized_action", false);
    if (is_libero && spec.action.first.size() >= 7) scaling.libero_gripper = std::ssize(spec.action.first) - 1;
  }
  // The state is normalised by the other step, whatever the groups say.
  Normalizer state;
  scaling.state = read_flat(before, kPack, "observation.state", state);
  if (!spec.state_groups.empty() && spec.state.first.size() != state.first.size()) {
    throw Error("{} and {} have states of {} and {} values; use the files of one training run", before.file(),
                after.file(), state.first.size(), spec.state.first.size());
  }
  if (spec.state_groups.empty()) spec.state = state;
  const Json shape = config["output_features"]["action"]["shape"];
  if (shape.text() != fmt::format("[{}]", spec.action.first.size())) {
    throw shape.unexpected(fmt::format("[{}], as in the action's statistics", spec.action.first.size()));
  }
  spec.action_width = std::ssize(spec.action.first);
  read_action_names(config, spec);
}

}  // namespace

Saved read_lerobot_folder(const fs::path& folder) {
  const Json config = Json::read(folder / "config.json");
  Saved saved;
  PolicySpec& spec = saved.spec;
  read_base(folder, config, saved);
  refuse_unknown_switches(config, {"use_amp", "use_bf16", "use_flash_attention", "use_relative_actions", "use_peft"});
  config.refuse_if_set({"use_peft"}, "Merge the adapter into the weights");
  spec.weights = io::find_weights(folder);

  const LerobotPipeline before(folder / "policy_preprocessor.json", kBefore);
  const LerobotPipeline after(folder / "policy_postprocessor.json", kAfter);
  const Json pack = settings_of(before, kPack);
  require(pack, "GR00T N1.7", {{"language_key", R"("task")"}});
  // LeRobot takes an unknown tag for the first embodiment, in training too.
  const auto index = pack["embodiment_mapping"].find(pack["embodiment_tag"].string());
  saved.config.embodiment = index ? index->integer(0, kWidest) : 0;
  saved.formalizes = flag_or(pack, "formalize_language", true);
  saved.scaling.clips_inputs = flag_or(pack, "clip_outliers", true);
  // It trains on one frame of each camera, and repeats that if the base model had more.
  saved.repeats = size_or(pack, "video_horizon", 1, kMaxCameras);

  int64_t& chunk = spec.settings.chunk;
  chunk = std::min({chunk, size_or(config, "chunk_size", 40), size_or(config, "n_action_steps", 40),
                    size_or(pack, "valid_action_horizon", 40)});
  read_framing(settings_of(before, kEncode), folder, saved);
  read_inputs(config["input_features"], before, spec);
  read_scaling(config, before, after, saved);
  const bool is_nvidias_libero = pack["embodiment_tag"].string() == kLiberoTag && !spec.action_groups.empty();
  spec.executed_steps = is_nvidias_libero ? std::min(chunk, kLiberoSteps) : chunk;
  return saved;
}

}  // namespace tachy::groot
