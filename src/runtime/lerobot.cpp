#include "runtime/lerobot.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <map>

#include "io/json.h"
#include "runtime/action_model.h"
#include "runtime/lerobot_pipeline.h"

namespace tachy {
namespace {

namespace fs = std::filesystem;
using io::Json;

constexpr int64_t kMaxWidth = 1024;

fs::path find_model_folder(const fs::path& given) {
  if (!fs::is_directory(given)) {
    throw Error("{} is not a folder; expected a LeRobot checkpoint folder on this machine", given.string());
  }
  for (const fs::path& folder : {given, given / "pretrained_model"}) {
    if (fs::exists(folder / "config.json")) return folder;
  }
  throw Error("{} has no config.json; expected a LeRobot checkpoint folder, such as checkpoints/last", given.string());
}

void refuse_other_models(const Json& config) {
  if (config["type"].string() != "pi05") throw config["type"].unexpected("\"pi05\", the only policy that is supported");
  const auto refuse = [&](const std::string& key, std::string_view expected) {
    if (const auto flag = config.find(key); flag && flag->boolean()) throw flag->unexpected(expected);
  };
  refuse("use_peft", "false: merge the adapter into its base model, and save the result");
  refuse("use_visual_memory", "false: observation memory is not supported");
  refuse("use_proprioceptive_memory", "false: observation memory is not supported");
}

int64_t read_image_size(const Json& resolution) {
  constexpr int64_t kPatch = 14;
  std::vector<int64_t> sides;
  for (const Json& side : resolution.items()) sides.push_back(side.integer(kPatch, 1024));
  if (sides.size() != 2 || sides[0] != sides[1] || sides[0] % kPatch != 0) {
    throw resolution.unexpected("a square of whole 14-pixel patches, such as [224, 224]");
  }
  return sides[0];
}

double read_period(const Json& period) {
  if (period.number() <= 0) throw period.unexpected("a positive number");
  return period.number();
}

// An absent field has the same default in LeRobot as in `pi05::Config`.
pi05::Config read_settings(const Json& config) {
  pi05::Config settings;
  if (const auto field = config.find("chunk_size")) settings.chunk = field->integer(1, 1024);
  if (const auto field = config.find("num_inference_steps")) settings.steps = field->integer(1, 100);
  if (const auto field = config.find("max_action_dim")) settings.action_width = field->integer(1, kMaxWidth);
  if (const auto field = config.find("image_resolution")) settings.image_size = read_image_size(*field);
  if (const auto field = config.find("min_period")) settings.min_period = read_period(*field);
  if (const auto field = config.find("max_period")) settings.max_period = read_period(*field);
  return settings;
}

int64_t read_width(const Json& feature, int64_t highest) {
  const std::vector<Json> shape = feature["shape"].items();
  if (shape.size() != 1) throw feature["shape"].unexpected("one dimension");
  return shape[0].integer(1, highest);
}

std::vector<Camera> read_cameras(const Json& features, const LerobotPipeline& preprocessor) {
  std::map<std::string, std::string> renames;
  if (const auto map = preprocessor.setting("rename_observations_processor", "rename_map")) {
    for (const auto& [from, to] : map->members()) renames[from] = to.string();
  }
  std::vector<Camera> cameras;
  for (const auto& [key, feature] : features.members()) {
    if (read_feature_type(feature) != "VISUAL") continue;
    Camera camera{key};
    // `empty_cameras` adds slots that training always masked, so leaving them out is exact.
    const bool placeholder = key.starts_with("observation.images.empty_camera_");
    if (!placeholder && !renames.contains(key)) camera.names.push_back(key);
    for (const auto& [from, to] : renames) {
      if (to == key) camera.names.push_back(from);
    }
    if (!camera.names.empty()) cameras.push_back(camera);
  }
  if (cameras.empty() || std::ssize(cameras) > kMaxCameras) {
    throw features.unexpected(fmt::format("from 1 to {} cameras, of type VISUAL", kMaxCameras));
  }
  return cameras;
}

// Training lists the cameras in one order in both files. A tool that sorts config.json's keys changes the actions.
bool lists_in_order(const Json& features, const std::vector<Camera>& cameras) {
  std::vector<ptrdiff_t> places;
  for (const auto& [key, feature] : features.members()) {
    const auto camera = std::ranges::find(cameras, key, &Camera::key);
    if (camera != cameras.end()) places.push_back(camera - cameras.begin());
  }
  return std::ranges::is_sorted(places);
}

std::vector<std::string> lowercase_strings(const std::optional<Json>& list) {
  std::vector<std::string> strings;
  for (const Json& item : list ? list->items() : std::vector<Json>()) {
    std::string& text = strings.emplace_back(item.string());
    std::ranges::transform(text, text.begin(), [](unsigned char letter) { return std::tolower(letter); });
  }
  return strings;
}

std::vector<size_t> read_relative_dimensions(const LerobotPipeline& preprocessor, const LerobotPipeline& postprocessor,
                                             const PolicySpec& spec) {
  const bool relative = preprocessor.enabled("relative_actions_processor");
  if (relative != postprocessor.enabled("absolute_actions_processor")) {
    throw Error(
        "relative_actions_processor in {} and absolute_actions_processor in {} disagree; enable both or neither",
        preprocessor.file(), postprocessor.file());
  }
  if (!relative) return {};
  if (spec.state_width < spec.action_width) {
    throw Error("{} makes {} action dimensions relative to a state of only {}; expected a state at least as wide",
                preprocessor.file(), spec.action_width, spec.state_width);
  }
  const auto names = lowercase_strings(preprocessor.setting("relative_actions_processor", "action_names"));
  const auto exempt = lowercase_strings(preprocessor.setting("relative_actions_processor", "exclude_joints"));
  std::vector<size_t> dimensions;
  for (size_t i = 0; i < static_cast<size_t>(spec.action_width); ++i) {
    const auto in_name = [&](const std::string& part) {
      return !part.empty() && names[i].find(part) != std::string::npos;
    };
    if (i >= names.size() || std::ranges::none_of(exempt, in_name)) dimensions.push_back(i);
  }
  return dimensions;
}

}  // namespace

PolicySpec read_lerobot_folder(const fs::path& given) {
  const fs::path folder = find_model_folder(given);
  const Json config = Json::read(folder / "config.json");
  refuse_other_models(config);
  // These files, not config.json, decide how LeRobot processes.
  const auto preprocessor = LerobotPipeline::preprocessor(folder);
  const auto postprocessor = LerobotPipeline::postprocessor(folder);

  PolicySpec spec{folder / "model.safetensors", folder / "tokenizer.model", read_settings(config)};
  const auto executed = config.find("n_action_steps");
  spec.executed_steps = executed ? executed->integer(1, spec.settings.chunk) : spec.settings.chunk;
  const auto max_length = preprocessor.setting("tokenizer_processor", "max_length");
  spec.token_limit = max_length ? max_length->integer(1, 2048) : 512;

  spec.cameras = read_cameras(config["input_features"], preprocessor);
  for (const Camera& camera : spec.cameras) preprocessor.check_unnormalized(camera.key);
  const auto features = preprocessor.setting("normalizer_processor", "features");
  if (features && !lists_in_order(*features, spec.cameras)) {
    spec.warnings.push_back(
        fmt::format("config.json and {} list the cameras in different orders. The model takes config.json's; if its "
                    "keys were sorted, restore the order of the training run",
                    preprocessor.file()));
  }

  // A fine-tune's config.json can keep its base model's state width. LeRobot never looks at it: the statistics decide.
  spec.state = preprocessor.observation_normalizer("observation.state");
  spec.state_width = spec.state.kind == Normalizer::Kind::identity
                         ? read_width(config["input_features"]["observation.state"], kMaxWidth)
                         : std::ssize(spec.state.first);

  const Json action = config["output_features"]["action"];
  spec.action = postprocessor.action_normalizer();
  spec.action_width = read_width(action, spec.settings.action_width);
  if (spec.action.kind != Normalizer::Kind::identity && std::ssize(spec.action.first) != spec.action_width) {
    throw action["shape"].unexpected(fmt::format("[{}], as in the action's statistics", spec.action.first.size()));
  }
  spec.relative_dimensions = read_relative_dimensions(preprocessor, postprocessor, spec);
  return spec;
}

}  // namespace tachy
