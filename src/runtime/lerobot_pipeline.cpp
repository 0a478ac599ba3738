#include "runtime/lerobot_pipeline.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "io/safetensors.h"

namespace tachy {
namespace {

namespace fs = std::filesystem;
using io::Json;

constexpr auto kNormalizer = "normalizer_processor";
constexpr auto kUnnormalizer = "unnormalizer_processor";
constexpr auto kStatisticsFix = "A base model has none: fine-tune it, or copy the processor files of the training run";

constexpr auto kFeatureTypes =
    std::to_array<std::string_view>({"STATE", "VISUAL", "ENV", "ACTION", "REWARD", "LANGUAGE"});

// A type that `norm_map` lacks is not normalised, so a misspelt one must not pass.
std::optional<Json> mode_of(const Json& norm_map, const std::string& type) {
  for (const auto& [key, mode] : norm_map.members()) {
    if (std::ranges::count(kFeatureTypes, key) == 0) {
      throw mode.unexpected(fmt::format("it under one of the keys {}", fmt::join(kFeatureTypes, ", ")));
    }
  }
  return norm_map.find(type);
}

Normalizer without_statistics(const Json& mode) {
  using enum Normalizer::Kind;
  const std::string name = mode.string();
  if (name == "IDENTITY") return {};
  if (name == "MEAN_STD") return {deviation, name, "mean", "std"};
  if (name == "MIN_MAX") return {interval, name, "min", "max"};
  if (name == "QUANTILES") return {interval, name, "q01", "q99"};
  if (name == "QUANTILE10") return {interval, name, "q10", "q90"};
  throw mode.unexpected("IDENTITY, MEAN_STD, MIN_MAX, QUANTILES or QUANTILE10");
}

std::vector<float> read_statistic(const fs::path& file, const std::string& name) {
  const io::Tensors tensors = io::read_safetensors(file);
  const auto found = tensors.find(name);
  if (found == tensors.end()) throw Error("{} lacks the statistics {}. {}", file.string(), name, kStatisticsFix);
  std::vector<float> values = io::to_floats(found->second);
  const bool finite = std::ranges::all_of(values, [](float value) { return std::isfinite(value); });
  if (values.empty() || row_count(found->second.shape) != 1 || !finite) {
    throw Error("{}: the statistics {}, of shape {}, are not one row of finite numbers; compute the dataset's again",
                file.string(), name, to_string(found->second.shape));
  }
  return values;
}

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

std::string read_feature_type(const Json& feature) {
  const Json type = feature["type"];
  if (std::ranges::count(kFeatureTypes, type.string()) == 0) {
    throw type.unexpected(fmt::format("one of {}", fmt::join(kFeatureTypes, ", ")));
  }
  return type.string();
}

LerobotPipeline LerobotPipeline::preprocessor(const fs::path& folder) {
  constexpr auto kOrder = std::to_array<Expected>({{"rename_observations_processor"},
                                                   {"relative_actions_processor"},
                                                   {kNormalizer, true},
                                                   {"pi05_prepare_state_tokenizer_processor_step", true},
                                                   {"tokenizer_processor", true}});
  return {folder / "policy_preprocessor.json", kOrder};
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
      throw Error("{} lacks the step {}, which π0.5 needs; copy the file from the training run", file(), name);
    }
  }
}

std::optional<Json> LerobotPipeline::setting(const std::string& step, const std::string& key) const {
  const auto found = steps_.find(step);
  const auto config = found == steps_.end() ? std::nullopt : found->second.find("config");
  return config ? config->find(key) : std::nullopt;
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
  const auto mode = observation_mode(camera);
  if (mode && mode->string() != "IDENTITY") throw mode->unexpected("\"IDENTITY\": π0.5 scales its images itself");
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
  Normalizer normalizer = mode ? without_statistics(*mode) : Normalizer();
  if (normalizer.kind == Normalizer::Kind::identity) return normalizer;
  if (const auto epsilon = setting(step, "eps")) normalizer.epsilon = static_cast<float>(epsilon->number());

  const auto state_file = steps_.at(step).find("state_file");
  if (!state_file) throw Error("{} has no statistics for {}. {}", file(), key, kStatisticsFix);
  const fs::path statistics = file_.parent_path() / state_file->string();
  if (!fs::exists(statistics)) {
    throw Error("{} is missing; it holds the statistics for {}. Copy it from the training run", statistics.string(),
                key);
  }
  normalizer.first = read_statistic(statistics, key + "." + normalizer.first_name);
  normalizer.second = read_statistic(statistics, key + "." + normalizer.second_name);
  if (normalizer.first.size() != normalizer.second.size()) {
    throw Error("{}: {} has {} values of {} but {} of {}; compute the dataset's statistics again", statistics.string(),
                key, normalizer.first.size(), normalizer.first_name, normalizer.second.size(), normalizer.second_name);
  }
  return normalizer;
}

}  // namespace tachy
