#include "tasks/policy/metadata.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "tasks/policy/processing/history.h"
#include "tasks/policy/processing/joints.h"
#include "tasks/policy/request_keys.h"

namespace tachy {
namespace {

using Json = nlohmann::ordered_json;

// Such as "state[4]" and "action[4]", for each dimension that never moved in training.
std::vector<std::string> still_joints(const PolicySpec& spec, bool with_names) {
  std::vector<std::string> labels;
  const auto add = [&](fmt::format_string<size_t&> place, const Normalizer& statistics,
                       std::span<const std::string> names) {
    for (size_t i = 0; i < statistics.first.size(); ++i) {
      if (statistics.is_still(i)) labels.push_back(joint_label(place, i, names.first(with_names ? names.size() : 0)));
    }
  };
  add("state[{}]", spec.state, spec.state_names);
  add("action[{}]", spec.action, spec.action_names);
  return labels;
}

// A row for each dimension, with whichever of its name and its statistics are known.
std::vector<std::string> joint_table(const std::vector<std::string>& names, const Normalizer& statistics) {
  const bool has_statistics = statistics.kind != Normalizer::Kind::identity;
  size_t widest = 0;
  for (const std::string& name : names) widest = std::max(widest, name.size());
  std::vector<std::string> rows;
  if (has_statistics) {
    rows.push_back(fmt::format("{:{}}{:>11}{:>11}", "", widest + 6, statistics.first_name, statistics.second_name));
  }
  for (size_t i = 0; i < (has_statistics ? statistics.first.size() : names.size()); ++i) {
    std::string& row = rows.emplace_back(fmt::format("  {:<4}{}", i, names.empty() ? "" : names[i]));
    if (!has_statistics) continue;
    row = fmt::format("{:{}}{:>11.4g}{:>11.4g}", row, widest + 6, statistics.first[i], statistics.second[i]);
  }
  return rows;
}

std::vector<std::string> chunking_lines(const PolicySpec& spec) {
  if (!spec.settings.continues) return {"chunking   none: the policy has no real-time chunking"};
  const ChunkingSettings& chunking = spec.chunking;
  return {chunking.pins_rows() ? "chunking   trained"
                               : fmt::format("chunking   guided: {} over {} actions, with a weight of at most {}",
                                             kLerobotSchedules.at(static_cast<size_t>(chunking.schedule)),
                                             chunking.horizon, chunking.max_guidance),
          spec.trained_delay > 0
              ? fmt::format("  the policy was trained for real-time chunking, with delays of up to {} actions",
                            spec.trained_delay)
              : "  the policy was not trained for real-time chunking, and guidance needs no such training"};
}

}  // namespace

std::string describe_policy(const PolicySpec& spec, const std::string& identity) {
  Json cameras = Json::array();
  for (const Camera& camera : spec.cameras) {
    const char* presence = camera.optional ? "optional" : "required";
    cameras.push_back({{"key", camera.key},
                       {"names", camera.names},
                       {"presence", presence},
                       {"width", camera.width > 0 ? Json(camera.width) : Json()},
                       {"height", camera.height > 0 ? Json(camera.height) : Json()}});
  }
  const bool is_trained = spec.chunking.mode == ChunkingSettings::Mode::trained;
  Json metadata = Json::parse(spec.metadata);
  metadata["tachy"] = {{"cameras", cameras},
                       {"image_size", spec.settings.image_size},
                       {"state_keys", spec.state_keys},
                       {"state_width", spec.state_width},
                       {"state_names", spec.state_names},
                       {"default_prompt", spec.default_prompt ? Json(*spec.default_prompt) : Json()},
                       {"token_limit", spec.token_limit},
                       {"noise_shape", {spec.settings.noise_height(), spec.settings.action_width}},
                       {"chunk", spec.settings.chunk},
                       {"action_width", spec.action_width},
                       {"action_names", spec.action_names},
                       {"executed_steps", spec.executed_steps},
                       {"execution_horizon", spec.chunking.horizon},
                       {"max_inference_delay", is_trained ? spec.trained_delay : spec.settings.chunk},
                       {"rtc_mode", kChunkingModes.at(static_cast<size_t>(spec.chunking.mode))},
                       {"rtc_schedule", kSchedules.at(static_cast<size_t>(spec.chunking.schedule))},
                       {"rtc_max_guidance", spec.chunking.max_guidance},
                       {"rtc_training_max_delay", spec.trained_delay},
                       {"still_joints", still_joints(spec, false)},
                       {"summary", summary_of(spec)},
                       {"choices", spec.choices}};
  Json& own = metadata["tachy"];
  if (!spec.settings.continues) own.update({{"rtc_mode", nullptr}, {"max_inference_delay", 0}});
  if (spec.settings.noise_draws > 1) own["noise_draws"] = spec.settings.noise_draws;
  if (spec.settings.environment_width > 0) own["environment_width"] = spec.settings.environment_width;
  if (!history_ages(spec).empty()) {
    own["history"] = {{"frame_ages", spec.settings.frame_ages},
                      {"state_ages", spec.settings.state_ages},
                      {"ensemble_coefficient", spec.ensemble_coefficient ? Json(*spec.ensemble_coefficient) : Json()}};
  }
  if (!identity.empty()) own["identity"] = identity;
  // A choice may quote a path, which need not be UTF-8.
  return metadata.dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::vector<std::string> describe_requests(const PolicySpec& spec, int64_t vocabulary) {
  std::vector<std::string> lines;
  const auto add = [&]<class... Args>(fmt::format_string<Args...> format, Args&&... args) {
    lines.push_back(fmt::format(format, std::forward<Args>(args)...));
  };
  const PolicySettings& settings = spec.settings;
  add("cameras    {}, each {}", spec.cameras.size(),
      settings.image_size > 0 ? fmt::format("scaled and padded to {0}x{0}", settings.image_size) : "at a fixed size");
  for (const Camera& camera : spec.cameras) {
    const bool renamed = camera.names != std::vector{camera.key};
    add("  {}{}{}{}{}", camera.key, renamed ? fmt::format(", given as {}", fmt::join(camera.names, " or ")) : "",
        camera.optional ? ", optional" : ", required", camera.bgr ? ", BGR" : "",
        camera.width > 0 ? fmt::format(", {}x{} in training", camera.width, camera.height) : "");
  }
  for (const std::string& name : spec.ignored_cameras) add("  {}, ignored", name);
  if (spec.has_prompt()) {
    const char* state = spec.prompt_format == PromptFormat::task_and_state ? " with the state" : " without the state";
    add("prompt     at most {} tokens{}, from a vocabulary of {}", spec.token_limit,
        spec.prompt_format == PromptFormat::own ? "" : state, vocabulary);
    add("tokenizer  {}", exists(spec.tokenizer) ? spec.tokenizer.string() : "none; `act` needs --tokenizer");
  }
  add("state      [{}], normalised by {}; given as {}{}", spec.state_width, spec.state.mode,
      fmt::join(spec.state_keys, " then "), spec.state_names.empty() ? "" : ", or by name");
  std::ranges::move(joint_table(spec.state_names, spec.state), std::back_inserter(lines));
  if (settings.environment_width > 0) {
    add("scene      [{}], normalised by {}; given as {}", settings.environment_width, spec.environment.mode,
        keys::kEnvironment);
  }
  if (spec.ensemble_coefficient) {
    add("history    the last tick's chunk, for temporal ensembling with a coefficient of {}",
        *spec.ensemble_coefficient);
  } else if (!history_ages(spec).empty()) {
    add("history    frames from {} ticks ago, and states from {}", fmt::join(settings.frame_ages, ", "),
        fmt::join(settings.state_ages, ", "));
  }
  add("actions    [{}, {}], normalised by {}; {}execute the first {}", settings.chunk, spec.action_width,
      spec.action.mode, settings.steps > 0 ? fmt::format("{} denoising steps; ", settings.steps) : "",
      spec.executed_steps);
  std::ranges::move(joint_table(spec.action_names, spec.action), std::back_inserter(lines));
  std::vector<std::string> relative;
  relative.reserve(spec.relative_dimensions.size());
  for (const size_t i : spec.relative_dimensions) relative.push_back(joint_label("{}", i, spec.action_names));
  if (!relative.empty()) add("  the state is added to dimensions {}", fmt::join(relative, ", "));
  if (const std::vector<std::string> still = still_joints(spec, true); !still.empty()) {
    add("still      {} never moved in training", fmt::join(still, ", "));
  }
  std::ranges::move(chunking_lines(spec), std::back_inserter(lines));
  add("choices    what the checkpoint leaves open, and who chose");
  for (const std::string& choice : spec.choices) add("  {}", choice);
  return lines;
}

std::string summary_of(const PolicySpec& spec) {
  const size_t cameras = spec.cameras.size();
  std::string line = fmt::format(
      "{}, {} camera{}, state [{}], {}actions [{}, {}]", spec.title, cameras, cameras == 1 ? "" : "s", spec.state_width,
      spec.relative_dimensions.empty() ? "" : "relative ", spec.settings.chunk, spec.action_width);
  if (const std::vector<std::string> still = still_joints(spec, true); !still.empty()) {
    line += fmt::format("; {} never moved in training", fmt::join(still, ", "));
  }
  return line;
}

}  // namespace tachy
