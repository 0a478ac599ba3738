#include "tasks/policy/formats/lerobot_pipeline.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

namespace tachy {
namespace {

namespace fs = std::filesystem;
using io::Json;

constexpr auto kNormalizer = "normalizer_processor";
constexpr auto kUnnormalizer = "unnormalizer_processor";

// A step may go by its class, in any module of LeRobot's that exports it.
std::string name_of_class(const Json& path) {
  static const std::map<std::string, std::string> names{
      {"AbsoluteActionsProcessorStep", "absolute_actions_processor"},
      {"AddBatchDimensionActionStep", "to_batch_processor"},
      {"AddBatchDimensionComplementaryDataStep", "to_batch_processor"},
      {"AddBatchDimensionObservationStep", "to_batch_processor"},
      {"AddBatchDimensionProcessorStep", "to_batch_processor"},
      {"DeviceProcessorStep", "device_processor"},
      {"IdentityProcessorStep", "identity_processor"},
      {"NewLineTaskProcessorStep", "pi0_new_line_processor"},
      {"NormalizerProcessorStep", kNormalizer},
      {"Pi05PrepareStateTokenizerProcessorStep", "pi05_prepare_state_tokenizer_processor_step"},
      {"Pi0NewLineProcessor", "pi0_new_line_processor"},
      {"RelativeActionsProcessorStep", "relative_actions_processor"},
      {"RenameObservationsProcessorStep", "rename_observations_processor"},
      {"TokenizerProcessorStep", "tokenizer_processor"},
      {"UnnormalizerProcessorStep", kUnnormalizer}};
  const std::string text = path.string();
  const auto found = names.find(text.substr(text.rfind('.') + 1));
  return text.starts_with("lerobot.") && found != names.end() ? found->second : text;
}

Json label_of(const Json& step) {
  return !step.find("registry_name") && step.find("class") ? step["class"] : step["registry_name"];
}

std::string name_of(const Json& step) {
  if (!step.find("registry_name")) return name_of_class(label_of(step));
  std::string name = step["registry_name"].string();
  if (name == "delta_actions_processor") return "relative_actions_processor";  // Its earlier name.
  if (name == "smolvla_new_line_processor") return "pi0_new_line_processor";   // The same arithmetic.
  return name.starts_with("to_batch_processor_") ? "to_batch_processor" : name;
}

std::optional<Json> setting_of(const Json& step, const std::string& key) {
  const auto config = step.find("config");
  return config ? config->find(key) : std::nullopt;
}

// Whether a step leaves every value as it is, wherever it stands.
bool is_idle(const std::string& name, const Json& step) {
  if (name == "relative_actions_processor" || name == "absolute_actions_processor") {
    const auto enabled = setting_of(step, "enabled");
    return !enabled || !is_on(*enabled);
  }
  if (name == "rename_observations_processor") {
    const auto renames = setting_of(step, "rename_map");
    return !renames || renames->members().empty();
  }
  if (name != "device_processor") return name == "to_batch_processor" || name == "identity_processor";
  constexpr auto kWide = std::to_array<std::string_view>({"float32", "float", "float64", "double"});
  const auto dtype = setting_of(step, "float_dtype");
  if (dtype && std::ranges::count(kWide, dtype->string()) == 0) {
    throw dtype->unexpected("null or \"float32\"; rounding is not supported");
  }
  return true;
}

}  // namespace

bool is_on(const Json& flag) {
  const std::string text = flag.text();
  return text == "0" || text == "1" ? text == "1" : flag.boolean();
}

LerobotPipeline LerobotPipeline::postprocessor(const fs::path& folder) {
  constexpr auto kOrder = std::to_array<Expected>({{kUnnormalizer, true}, {"absolute_actions_processor"}});
  return {folder / "policy_postprocessor.json", kOrder};
}

LerobotPipeline::LerobotPipeline(fs::path path, std::span<const Expected> order) : file_(std::move(path)) {
  if (!fs::exists(file_)) {
    throw Error("{} is missing; it names the statistics. Copy the processor files of the training run", file());
  }
  std::array<ptrdiff_t, 2> passed{};  // Of `order`, by the other steps and by those on the text alone.
  for (const Json& step : Json::read(file_)["steps"].items()) {
    const std::string name = name_of(step);
    listed_.insert(name);
    if (is_idle(name, step)) continue;
    const auto expected = std::ranges::find(order, name, &Expected::name);
    const ptrdiff_t place = expected - order.begin();
    if (expected == order.end() || place < std::exchange(passed.at(expected->on_text_alone ? 1 : 0), place + 1)) {
      std::vector<std::string_view> names(order.size());
      std::ranges::transform(order, names.begin(), &Expected::name);
      throw label_of(step).unexpected(
          fmt::format("only these steps, once each and in this order: {}", fmt::join(names, ", ")));
    }
    steps_.emplace(name, step);
  }
  for (const auto& [name, required, on_text_alone] : order) {
    if (required && !steps_.contains(std::string(name))) {
      throw Error("{} lacks the step {}, which the policy needs; copy the file from the training run", file(), name);
    }
  }
}

std::optional<Json> LerobotPipeline::setting(const std::string& step, const std::string& key) const {
  const auto found = steps_.find(step);
  return found == steps_.end() ? std::nullopt : setting_of(found->second, key);
}

std::optional<fs::path> LerobotPipeline::artifact(const std::string& step, const std::string& key) const {
  const auto artifacts = steps_.at(step).find("artifacts");
  const auto place = artifacts ? artifacts->find(key) : std::nullopt;
  if (!place) return std::nullopt;
  const fs::path path = place->string();
  if (path.is_absolute() || std::ranges::count(path, "..") > 0) throw place->unexpected("a path inside the checkpoint");
  return file_.parent_path() / path;
}

io::Tensors LerobotPipeline::all_statistics() const {
  const std::optional<Statistics> held = statistics(has(kNormalizer) ? kNormalizer : kUnnormalizer);
  return held ? held->tensors() : io::Tensors();
}

Normalizer LerobotPipeline::observation_normalizer(const std::string& key) const {
  // LeRobot passes an unlisted feature through. But a list without any is a base model's, which has seen no robot.
  if (steps_.at(kNormalizer)["config"]["features"].members().empty()) {
    throw Error("{} has no statistics for {}. {}", file(), key, kStatisticsFix);
  }
  return read_normalizer(kNormalizer, key, observation_mode(key));
}

void LerobotPipeline::check_unnormalized(const std::string& camera) const {
  check_image_mode(observation_mode(camera));
}

Normalizer LerobotPipeline::action_normalizer() const {
  return read_normalizer(kUnnormalizer, "action", mode_of(steps_.at(kUnnormalizer)["config"]["norm_map"], "ACTION"));
}

std::optional<Json> LerobotPipeline::observation_mode(const std::string& key) const {
  const Json config = steps_.at(kNormalizer)["config"];
  if (const auto only = config.find("normalize_observation_keys")) {
    const bool is_in = only->is_string() ? only->string().find(key) != std::string::npos
                                         : std::ranges::count(only->items(), key, &Json::string) > 0;
    if (!is_in) return std::nullopt;
  }
  const auto feature = config["features"].find(key);
  if (!feature || read_feature_type(*feature) == "ACTION") return std::nullopt;
  return mode_of(config["norm_map"], read_feature_type(*feature));
}

// Those among a step's settings win over its file.
std::optional<Statistics> LerobotPipeline::statistics(const std::string& step) const {
  if (const auto own = setting(step, "stats"); own && !own->members().empty()) return Statistics(*own, file());
  const auto state_file = steps_.at(step).find("state_file");
  if (!state_file) return std::nullopt;
  const fs::path path = file_.parent_path() / state_file->string();
  if (!fs::exists(path)) {
    throw Error("{} is missing; it holds the statistics for {}. Copy it from the training run", path.string(),
                step == kNormalizer ? "observation.state" : "action");
  }
  return Statistics(path);
}

Normalizer LerobotPipeline::read_normalizer(const std::string& step, const std::string& key,
                                            const std::optional<Json>& mode) const {
  Normalizer normalizer = read_mode(mode);
  if (normalizer.kind == Normalizer::Kind::identity) return normalizer;
  if (const auto epsilon = setting(step, "eps")) normalizer.epsilon = epsilon->number();

  const std::optional<Statistics> held = statistics(step);
  if (!held) throw Error("{} has no statistics for {}. {}", file(), key, kStatisticsFix);
  held->fill(key, normalizer);
  return normalizer;
}

}  // namespace tachy
