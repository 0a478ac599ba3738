#include "runtime/metadata.h"

#include <array>
#include <nlohmann/json.hpp>

namespace tachy {

using Json = nlohmann::ordered_json;

std::string describe_policy(const PolicySpec& spec) {
  constexpr std::array kPresences{"expected", "optional", "required"};
  Json cameras = Json::array();
  for (const Camera& camera : spec.cameras) {
    const char* presence = kPresences.at(static_cast<size_t>(camera.presence));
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
                       {"choices", spec.choices}};
  // A choice may quote a path, which need not be UTF-8.
  return metadata.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace tachy
