#include "tasks/policy/metadata.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "models/pi05/checkpoint.h"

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

std::string summary_of(const PolicySpec& spec) {
  const size_t cameras = spec.cameras.size();
  std::string line =
      fmt::format("{}, {} camera{}, state [{}], {}actions [{}, {}]", pi05::name_of(spec.settings.variant), cameras,
                  cameras == 1 ? "" : "s", spec.state_width, spec.relative_dimensions.empty() ? "" : "relative ",
                  spec.settings.chunk, spec.action_width);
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
