// The folder that Isaac-GR00T saves.
#include <fmt/format.h>

#include <algorithm>

#include "engine/settings.h"
#include "models/groot/folder.h"
#include "tasks/policy/action_model.h"

namespace tachy::groot {
namespace {

namespace fs = std::filesystem;
using io::Json;

constexpr int64_t kMaxAge = 1000;

// A fine-tune keeps its base model's embodiments, so only the tags of fine-tuning tell which it is for.
std::string choose_embodiment(const Json& modalities, const Json& statistics,
                              const std::optional<std::string>& wanted) {
  std::vector<std::string> tags;
  std::vector<std::string> tuned;
  for (const auto& [tag, settings] : modalities.members()) {
    if (!statistics.find(tag)) continue;
    tags.push_back(tag);
    if (tag == "new_embodiment" || tag == kLiberoTag) tuned.push_back(tag);
  }
  if (wanted && std::ranges::count(tags, *wanted) > 0) return *wanted;
  if (!wanted && (tags.size() == 1 || tuned.size() == 1)) return (tags.size() == 1 ? tags : tuned).front();
  throw Error("the embodiment is {}; expected --embodiment with one that the checkpoint has statistics for: {:.1000}",
              wanted ? io::json_string(*wanted) : "not named", fmt::to_string(fmt::join(tags, ", ")));
}

void read_video(const Json& video, PolicySpec& spec) {
  for (const Json& key : video["modality_keys"].items()) {
    Camera& camera = spec.cameras.emplace_back(Camera{"observation.images." + key.string()});
    camera.names = {camera.key};
    if (key.string() == "wrist_image") camera.names.emplace_back(kLiberoWrist);
    // The folder does not record the size, so any other needs a robot file.
    camera.width = 640;
    camera.height = 480;
  }
  if (spec.cameras.empty() || std::ssize(spec.cameras) > kMaxCameras) {
    throw video["modality_keys"].unexpected(fmt::format("from 1 to {} cameras", kMaxCameras));
  }
  std::vector<int64_t>& ages = spec.settings.frame_ages = {};
  for (const Json& tick : video["delta_indices"].items()) {
    ages.push_back(-tick.integer(ages.empty() ? -kMaxAge : 1 - ages.back(), 0));
  }
  if (ages.empty() || ages.back() != 0 || std::ssize(ages) > kMaxCameras) {
    throw video["delta_indices"].unexpected("a few ticks that rise to 0");
  }
}

// LeRobot ignores these, and so gives no answer to compare with.
void refuse_other_encodings(const Json& settings, const Json& modalities) {
  settings.refuse_if_set({"exclude_state"});
  modalities["state"].refuse_if_set({"exclude_state", "mean_std_embedding_keys"});
  modalities["action"].refuse_if_set({"mean_std_embedding_keys"});
  if (settings.find_set("apply_sincos_state_encoding")) modalities["state"].refuse_if_set({"sin_cos_embedding_keys"});
  require(modalities["state"], "GR00T N1.7", {{"delta_indices", "[0]"}});
}

}  // namespace

Saved read_nvidia_folder(const fs::path& folder, const std::optional<std::string>& embodiment) {
  require_version(folder);
  Saved saved;
  PolicySpec& spec = saved.spec;
  spec.weights = io::find_weights(folder);
  const Json config = Json::read(folder / "config.json");
  read_model(config, folder, saved);

  // The end of a run saves these files in a folder of their own.
  const bool is_apart = !exists(folder / "processor_config.json") && exists(folder / "processor");
  const fs::path home = is_apart ? saved.consulted.emplace_back(folder / "processor") : folder;
  const Json settings = Json::read(home / "processor_config.json")["processor_kwargs"];
  const Json statistics = Json::read(home / "statistics.json");
  const std::string tag = choose_embodiment(settings["modality_configs"], statistics, embodiment);
  spec.choices.push_back(fmt::format("embodiment: {} ({})", tag, embodiment ? "as given" : "the checkpoint's"));
  saved.config.embodiment = Json::read(home / "embodiment_id.json")[tag].integer(0, kWidest);
  const Json modalities = settings["modality_configs"][tag];
  refuse_other_encodings(settings, modalities);

  read_framing(settings, folder, saved);
  read_video(modalities["video"], spec);
  read_groups(modalities, statistics[tag], settings, saved);
  saved.formalizes = flag_or(settings, "formalize_language", true);
  saved.scaling.clips_inputs = flag_or(settings, "clip_outliers", true);
  if (const auto language = modalities.find("language"); language && language->find_set("modality_keys")) {
    spec.prompt_key = (*language)["modality_keys"].items().front().string();
  }
  spec.executed_steps = spec.settings.chunk;
  if (tag == kLiberoTag) {
    flip_gripper(saved);
    spec.executed_steps = std::min(spec.executed_steps, kLiberoSteps);
  }
  return saved;
}

}  // namespace tachy::groot
