#include "runtime/processor.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "runtime/prompt.h"

namespace tachy {
namespace {

// Training data lies within about 1 once normalised; degrees taken for radians land near 57.
constexpr float kFarOutside = 10;

std::filesystem::path checkpoint_tokenizer(const PolicySpec& spec) {
  if (std::filesystem::exists(spec.tokenizer)) return spec.tokenizer;
  throw Error(
      "{} is missing, as in most checkpoints. Download tokenizer.model from "
      "https://huggingface.co/google/paligemma-3b-pt-224 (after accepting its licence), "
      "then put it there or pass --tokenizer FILE",
      spec.tokenizer.string());
}

std::string list_names(const std::vector<Camera>& cameras) {
  std::vector<std::string> names;
  for (const Camera& camera : cameras) names.insert(names.end(), camera.names.begin(), camera.names.end());
  return fmt::format("{}", fmt::join(names, ", "));
}

}  // namespace

Processor::Processor(PolicySpec spec, const std::optional<std::filesystem::path>& tokenizer)
    : spec_(std::move(spec)), tokenizer_(tokenizer ? *tokenizer : checkpoint_tokenizer(spec_)) {}

ActionRequest Processor::prepare(const Observation& observation) const {
  ActionRequest request{.noise = observation.noise};
  // The reference masks an absent camera and gives it no positions, so leaving it out is exact.
  for (const Frame* frame : bind_cameras(observation)) {
    if (frame != nullptr) request.frames.push_back(*frame);
  }
  request.tokens = tokenize(observation.prompt, observation.state);
  // The reference would cut the end off, and the state with it.
  if (std::ssize(request.tokens) > spec_.token_limit) {
    throw Error("the prompt and the state take {} tokens; this policy's limit is {}. Shorten the prompt",
                request.tokens.size(), spec_.token_limit);
  }
  check_noise(request.noise, spec_.settings);
  return request;
}

std::vector<float> Processor::finish(std::span<const float> actions, std::span<const float> state) const {
  std::vector<float> result(spec_.settings.chunk * spec_.action_width);
  for (int64_t step = 0; step < spec_.settings.chunk; ++step) {
    const auto from = actions.subspan(step * spec_.settings.action_width);
    const auto to = std::span(result).subspan(step * spec_.action_width, spec_.action_width);
    for (size_t i = 0; i < to.size(); ++i) to[i] = spec_.action.unnormalize(from[i], i);
    for (const size_t i : spec_.relative_dimensions) to[i] += state[i];
  }
  if (!std::ranges::all_of(result, [](float value) { return std::isfinite(value); })) {
    throw Error("the actions overflow float32 in robot units; check the state and the action's statistics");
  }
  return result;
}

std::vector<std::string> Processor::warnings(const Observation& observation) const {
  std::vector<std::string> warnings = spec_.warnings;
  const std::vector<const Frame*> frames = bind_cameras(observation);
  for (size_t i = 0; i < frames.size(); ++i) {
    if (frames[i] != nullptr) continue;
    warnings.push_back(fmt::format("camera {} has no image; the policy acts without it", spec_.cameras[i].key));
  }
  const std::vector<float> state = normalize_state(observation.state);
  const auto far = std::ranges::find_if(state, [](float value) { return std::abs(value) > kFarOutside; });
  if (far != state.end()) {
    const auto i = far - state.begin();
    warnings.push_back(
        fmt::format("state[{}] is {}, far outside the training data; check its units (degrees or radians)", i,
                    observation.state[i]));
  }
  return warnings;
}

std::vector<int32_t> Processor::tokenize(const std::string& prompt, std::span<const float> state) const {
  return tokenizer_.encode(task_and_state_text(prompt, normalize_state(state)));
}

size_t Processor::camera_index(const std::string& name) const {
  std::vector<size_t> by_last_part;
  for (size_t i = 0; i < spec_.cameras.size(); ++i) {
    const std::vector<std::string>& names = spec_.cameras[i].names;
    if (std::ranges::count(names, name) > 0) return i;
    const auto ends_in_name = [&](const std::string& full) { return full.ends_with("." + name); };
    if (std::ranges::any_of(names, ends_in_name)) by_last_part.push_back(i);
  }
  if (by_last_part.size() == 1) return by_last_part[0];
  throw Error("camera '{}' is {}; expected one of {}{}", name, by_last_part.empty() ? "unknown" : "ambiguous",
              list_names(spec_.cameras), by_last_part.empty() ? ", or its last part" : ", in full");
}

std::vector<const Frame*> Processor::bind_cameras(const Observation& observation) const {
  if (observation.images.empty()) {
    throw Error("there is no image; expected at least one of {}", list_names(spec_.cameras));
  }
  std::vector<const Frame*> frames(spec_.cameras.size());
  for (const auto& [name, frame] : observation.images) {
    const size_t i = camera_index(name);
    if (frames[i] != nullptr) throw Error("camera {} has two images; expected one", spec_.cameras[i].key);
    check_frame(frame, "the image of camera " + name, spec_.settings);
    frames[i] = &frame;
  }
  return frames;
}

std::vector<float> Processor::normalize_state(std::span<const float> state) const {
  if (std::ssize(state) != spec_.state_width) {
    throw Error("the state has {} values; expected {}, as in the policy's training data", state.size(),
                spec_.state_width);
  }
  std::vector<float> normalized(state.size());
  for (size_t i = 0; i < state.size(); ++i) {
    if (!std::isfinite(state[i])) throw Error("state[{}] is {}; expected a finite number", i, state[i]);
    normalized[i] = spec_.state.normalize(state[i], i);
    if (std::isnan(normalized[i])) throw Error("state[{}] normalises to NaN; check its statistics and their eps", i);
  }
  return normalized;
}

}  // namespace tachy
