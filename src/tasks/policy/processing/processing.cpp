#include "tasks/policy/processing/processing.h"

#include <cmath>
#include <memory>

#include "core/error.h"
#include "tasks/policy/processing/aloha.h"
#include "tasks/policy/processing/joints.h"
#include "tasks/policy/processing/training_terms.h"

namespace tachy {

std::vector<int32_t> Processing::tokens(const PolicySpec& spec, const PolicyTokenizer& tokenizer, std::string_view task,
                                        std::span<const double> state) const {
  std::vector<double> padded(state.begin(), state.end());
  if (spec.pad_state_text && spec.state_width < spec.settings.state_width) padded.resize(spec.settings.state_width);
  return prompt_tokens(tokenizer, spec.prompt_format, task, padded);
}

Frame Processing::frame(const PolicySpec& spec, const Camera& camera, const Frame& given) const {
  if (spec.settings.image_size > 0 || (given.width == camera.width && given.height == camera.height)) return given;
  throw Error(
      "the image of camera {} is {}x{}; expected {}x{}. Send frames of training's size; or, if that was another, give "
      R"(it as the camera's "width" and "height" in a robot file)",
      camera.key, given.width, given.height, camera.width, camera.height);
}

std::vector<double> Processing::state(const PolicySpec& spec, std::span<const float> given) const {
  std::vector<double> normalized = state_in_training_terms(given, spec);
  for (size_t i = 0; i < normalized.size(); ++i) {
    normalized[i] = spec.state.normalize(normalized[i], i);
    if (std::isnan(normalized[i])) {
      throw Error("{} normalises to NaN; check its statistics and their eps",
                  joint_label("state[{}]", i, spec.state_names));
    }
  }
  return normalized;
}

std::vector<double> Processing::actions(const PolicySpec& spec, std::span<const float> normalized,
                                        std::span<const float> state) const {
  const std::vector<double> anchors = action_anchors(state, spec);
  std::vector<double> result(spec.settings.chunk * spec.action_width);
  for (size_t at = 0; at < result.size(); ++at) {
    const size_t i = at % spec.action_width;
    const double value =
        spec.action.unnormalize(normalized[at / spec.action_width * spec.settings.action_width + i], i) + anchors[i];
    result[at] = spec.aloha ? aloha::action_from_model(value, i) : value;
  }
  return result;
}

std::vector<float> Processing::normalize_actions(const PolicySpec& spec, std::span<const float> actions,
                                                 std::span<const float> state) const {
  const std::vector<double> terms = actions_in_training_terms(actions, state, spec);
  std::vector<float> result(actions.size() / spec.action_width * spec.settings.action_width);
  for (size_t at = 0; at < actions.size(); ++at) {
    const size_t i = at % spec.action_width;
    result[at / spec.action_width * spec.settings.action_width + i] =
        static_cast<float>(spec.action.normalize(terms[at], i));
  }
  return result;
}

const Processing& processing_of(const PolicySpec& spec) {
  static const Processing usual;
  return spec.processing ? *spec.processing : usual;
}

Frame frame_of(io::Image image) {
  const auto owner = std::make_shared<const io::Image>(std::move(image));
  return {owner->height, owner->width, owner->rgb, owner};
}

}  // namespace tachy
