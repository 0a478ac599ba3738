#include "runtime/lerobot_pipeline.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "runtime/lerobot_statistics.h"

namespace tachy {
namespace {

namespace fs = std::filesystem;
using io::Json;

constexpr auto kNormalizer = "normalizer_processor";
constexpr auto kUnnormalizer = "unnormalizer_processor";

// Whether a step leaves every value as it is, wherever it stands.
bool only_moves_data(const Json& step) {
  const std::string name = step["registry_name"].string();
  if (name != "device_processor") return name == "to_batch_processor";
  const auto config = step.find("config");
  const auto dtype = config ? config->find("float_dtype") : std::nullopt;
  if (dtype && dtype->string() != "float32") throw dtype->unexpected("null or \"float32\"; rounding is not supported");
  return true;
}

}  // namespace

LerobotPipeline LerobotPipeline::preprocessor(const fs::path& folder, pi05::Config::Variant variant) {
  constexpr auto kPi05 = std::to_array<Expected>({{"rename_observations_processor"},
                                                  {"relative_actions_processor"},
                                                  {kNormalizer, true},
                                                  {"pi05_prepare_state_tokenizer_processor_step", true},
                                                  {"tokenizer_processor", true}});
  constexpr auto kPi0 = std::to_array<Expected>({{"rename_observations_processor"},
                                                 {"pi0_new_line_processor", true},
                                                 {"tokenizer_processor", true},
                                                 {"relative_actions_processor"},
                                                 {kNormalizer, true}});
  return {folder / "policy_preprocessor.json", variant == pi05::Config::Variant::pi0 ? kPi0 : kPi05};
}

LerobotPipeline LerobotPipeline::postprocessor(const fs::path& folder) {
  constexpr auto kOrder = std::to_array<Expected>({{kUnnormalizer, true}, {"absolute_actions_processor"}});
  return {folder / "policy_postprocessor.json", kOrder};
}

LerobotPipeline::LerobotPipeline(fs::path path, std::span<const Expected> order) : file_(std::move(path)) {
  if (!fs::exists(file_)) {
    throw Error("{} is missing; it names the statistics. Copy the processor files of the training run", file());
  }
  auto next = order.begin();
  for (const Json& step : Json::read(file_)["steps"].items()) {
    if (only_moves_data(step)) continue;
    std::string name = step["registry_name"].string();
    if (name == "delta_actions_processor") name = "relative_actions_processor";  // Its earlier name.
    next = std::ranges::find(next, order.end(), name, &Expected::name);
    if (next == order.end()) {
      std::vector<std::string_view> names(order.size());
      std::ranges::transform(order, names.begin(), &Expected::name);
      throw step["registry_name"].unexpected(
          fmt::format("only these steps, once each and in this order: {}", fmt::join(names, ", ")));
    }
    ++next;
    steps_.emplace(name, step);
  }
  for (const auto& [name, required] : order) {
    if (required && !steps_.contains(std::string(name))) {
      throw Error("{} lacks the step {}, which the policy needs; copy the file from the training run", file(), name);
    }
  }
}

std::optional<Json> LerobotPipeline::setting(const std::string& step, const std::string& key) const {
  const auto found = steps_.find(step);
  const auto config = found == steps_.end() ? std::nullopt : found->second.find("config");
  return config ? config->find(key) : std::nullopt;
}

std::optional<fs::path> LerobotPipeline::artifact(const std::string& step, const std::string& key) const {
  const auto artifacts = steps_.at(step).find("artifacts");
  const auto place = artifacts ? artifacts->find(key) : std::nullopt;
  if (!place) return std::nullopt;
  const fs::path path = place->string();
  if (path.is_absolute() || std::ranges::count(path, "..") > 0) throw place->unexpected("a path inside the checkpoint");
  return file_.parent_path() / path;
}

bool LerobotPipeline::enabled(const std::string& step) const {
  const auto flag = setting(step, "enabled");
  return flag && flag->boolean();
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
    if (std::ranges::count(only->items(), key, &Json::string) == 0) return std::nullopt;
  }
  const auto feature = config["features"].find(key);
  return feature ? mode_of(config["norm_map"], read_feature_type(*feature)) : std::nullopt;
}

Normalizer LerobotPipeline::read_normalizer(const std::string& step, const std::string& key,
                                            const std::optional<Json>& mode) const {
  Normalizer normalizer = read_mode(mode);
  if (normalizer.kind == Normalizer::Kind::identity) return normalizer;
  if (const auto epsilon = setting(step, "eps")) normalizer.epsilon = epsilon->number();

  const auto state_file = steps_.at(step).find("state_file");
  if (!state_file) throw Error("{} has no statistics for {}. {}", file(), key, kStatisticsFix);
  const fs::path statistics = file_.parent_path() / state_file->string();
  if (!fs::exists(statistics)) {
    throw Error("{} is missing; it holds the statistics for {}. Copy it from the training run", statistics.string(),
                key);
  }
  read_statistics(statistics, key, normalizer);
  return normalizer;
}

}  // namespace tachy
