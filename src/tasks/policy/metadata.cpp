#include "tasks/policy/metadata.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

namespace tachy {

using Json = nlohmann::ordered_json;

std::string describe_policy(const PolicySpec& spec, const std::string& identity) {
  Json cameras = Json::array();
  for (const Camera& camera : spec.cameras) {
    const char* presence = camera.optional ? "optional" : "required";
    cameras.push_back({{"key", camera.key}, {"names", camera.names}, {"presence", presence}});
  }
  const bool is_trained = spec.chunking.mode == ChunkingSettings::Mode::trained;
  Json metadata = Json::parse(spec.metadata);
  metadata["tachy"] = {{"cameras", cameras},
                       {"image_size", spec.settings.image_size},
                       {"state_keys", spec.state_keys},
                       {"state_width", spec.state_width},
                       {"default_prompt", spec.default_prompt ? Json(*spec.default_prompt) : Json()},
                       {"token_limit", spec.token_limit},
                       {"noise_shape", {spec.settings.chunk, spec.settings.action_width}},
                       {"chunk", spec.settings.chunk},
                       {"action_width", spec.action_width},
                       {"executed_steps", spec.executed_steps},
                       {"execution_horizon", spec.chunking.horizon},
                       {"max_inference_delay", is_trained ? spec.trained_delay : spec.settings.chunk},
                       {"still_joints", still_joints(spec)},
                       {"summary", summary_of(spec)},
                       {"choices", spec.choices}};
  if (!identity.empty()) metadata["tachy"]["identity"] = identity;
  // A choice may quote a path, which need not be UTF-8.
  return metadata.dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::vector<std::string> describe_requests(const PolicySpec& spec, int64_t vocabulary) {
  std::vector<std::string> lines;
  const auto add = [&]<class... Args>(fmt::format_string<Args...> format, Args&&... args) {
    lines.push_back(fmt::format(format, std::forward<Args>(args)...));
  };
  const auto add_statistics = [&](const Normalizer& normalizer) {
    if (normalizer.kind == Normalizer::Kind::identity) return;
    add("  {:<8}{:>10.4g}", normalizer.first_name, fmt::join(normalizer.first, " "));
    add("  {:<8}{:>10.4g}", normalizer.second_name, fmt::join(normalizer.second, " "));
  };
  add("cameras    {0}, each scaled and padded to {1}x{1}", spec.cameras.size(), spec.settings.image_size);
  for (const Camera& camera : spec.cameras) {
    const bool renamed = camera.names != std::vector{camera.key};
    add("  {}{}{}{}", camera.key, renamed ? fmt::format(", given as {}", fmt::join(camera.names, " or ")) : "",
        camera.optional ? ", optional" : ", required", camera.bgr ? ", BGR" : "");
  }
  for (const std::string& name : spec.ignored_cameras) add("  {}, ignored", name);
  add("prompt     at most {} tokens {} the state, from a vocabulary of {}", spec.token_limit,
      spec.prompt_format == PromptFormat::task_and_state ? "with" : "without", vocabulary);
  add("tokenizer  {}", exists(spec.tokenizer) ? spec.tokenizer.string() : "none; `act` needs --tokenizer");
  add("state      [{}], normalised by {}; given as {}", spec.state_width, spec.state.mode,
      fmt::join(spec.state_keys, " then "));
  add_statistics(spec.state);
  add("actions    [{}, {}], normalised by {}; {} denoising steps; execute the first {}", spec.settings.chunk,
      spec.action_width, spec.action.mode, spec.settings.steps, spec.executed_steps);
  add_statistics(spec.action);
  const std::vector<size_t>& relative = spec.relative_dimensions;
  if (!relative.empty()) add("  the state is added to dimensions {}", fmt::join(relative, ", "));
  if (const std::vector<std::string> still = still_joints(spec); !still.empty()) {
    add("still      {} never moved in training", fmt::join(still, ", "));
  }
  if (const ChunkingSettings& chunking = spec.chunking; chunking.mode == ChunkingSettings::Mode::trained) {
    add("chunking   trained");
  } else {
    add("chunking   guided: {} over {} actions, with a weight of at most {}",
        kLerobotSchedules.at(static_cast<size_t>(chunking.schedule)), chunking.horizon, chunking.max_guidance);
  }
  add("choices    what the checkpoint leaves open, and who chose");
  for (const std::string& choice : spec.choices) add("  {}", choice);
  return lines;
}

std::string summary_of(const PolicySpec& spec) {
  const size_t cameras = spec.cameras.size();
  std::string line = fmt::format(
      "{}, {} camera{}, state [{}], {}actions [{}, {}]", spec.title, cameras, cameras == 1 ? "" : "s", spec.state_width,
      spec.relative_dimensions.empty() ? "" : "relative ", spec.settings.chunk, spec.action_width);
  if (const std::vector<std::string> still = still_joints(spec); !still.empty()) {
    line += fmt::format("; {} never moved in training", fmt::join(still, ", "));
  }
  return line;
}

std::vector<std::string> still_joints(const PolicySpec& spec) {
  std::vector<std::string> names;
  for (const auto& [key, statistics] : {std::pair{"state", &spec.state}, {"action", &spec.action}}) {
    for (size_t i = 0; i < statistics->first.size(); ++i) {
      if (statistics->is_still(i)) names.push_back(fmt::format("{}[{}]", key, i));
    }
  }
  return names;
}

}  // namespace tachy
