#include "tasks/policy/processing/processor.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "engine/checks.h"
#include "tasks/policy/formats/tokenizer_source.h"
#include "tasks/policy/processing/aloha.h"
#include "tasks/policy/processing/cameras.h"
#include "tasks/policy/processing/doubts.h"
#include "tasks/policy/processing/joints.h"
#include "tasks/policy/processing/training_terms.h"

namespace tachy {

Processor::Processor(PolicySpec spec, const std::optional<std::filesystem::path>& tokenizer)
    : spec_(std::move(spec)), tokenizer_(open_tokenizer(spec_, tokenizer)) {}

ActionRequest Processor::prepare(const Observation& observation) const {
  const std::vector<const Frame*> frames = bind_cameras(observation.images, spec_);
  ActionRequest request{.tokens = tokenize(observation.prompt, observation.state), .noise = observation.noise};
  if (std::ssize(request.tokens) > spec_.token_limit) {
    // The references cut the end off, and the state with it.
    if (!spec_.truncate_prompts) {
      throw Error("the prompt{} {} tokens; this policy's limit is {}. Shorten the prompt",
                  spec_.prompt_format == PromptFormat::task_and_state ? " and the state take" : " takes",
                  request.tokens.size(), spec_.token_limit);
    }
    request.tokens.resize(spec_.token_limit);
  }
  check_noise(request.noise, spec_.settings);
  if (spec_.settings.takes_state) {
    const std::vector<double> state = normalize_state(observation.state);
    request.state.assign(state.begin(), state.end());
    request.state.resize(spec_.settings.state_width);
    if (!all_finite(request.state)) throw Error("the state overflows float32 once normalised; check its units");
  }
  if (const auto& continuation = observation.continuation) {
    request.previous = normalize_actions(continuation->previous, observation.state);
    request.delay = continuation->delay;
    request.horizon = continuation->horizon;
    check_continuation(request, spec_.settings, spec_.chunking);
    const bool pinned = spec_.chunking.mode == ChunkingSettings::Mode::trained && !request.previous.empty();
    if (pinned && request.delay > spec_.trained_delay) {
      throw Error("the delay is {}; expected at most {}, the rtc_training_max_delay that the policy was trained with",
                  request.delay, spec_.trained_delay);
    }
  }
  for (const Doubt& doubt : find_doubts(observation, spec_)) {
    refuse_unless_allowed(doubt.risk, spec_.allowed, fmt::format("{}. {}", doubt.cause, doubt.detail));
  }
  // The references mask an absent camera and give it no positions, so leaving it out is exact.
  for (size_t i = 0; i < frames.size(); ++i) {
    if (frames[i] != nullptr) request.frames.push_back(frame_for_model(*frames[i], spec_.cameras[i], spec_));
  }
  return request;
}

std::vector<float> Processor::finish(std::span<const float> actions, std::span<const float> state,
                                     const std::optional<Continuation>& continuation) const {
  const std::vector<double> anchors = action_anchors(state, spec_);
  std::vector<float> result(spec_.settings.chunk * spec_.action_width);
  for (size_t at = 0; at < result.size(); ++at) {
    const size_t i = at % spec_.action_width;
    const float normalized = actions[at / spec_.action_width * spec_.settings.action_width + i];
    const double value = spec_.action.unnormalize(normalized, i) + anchors[i];
    result[at] = static_cast<float>(spec_.aloha ? aloha::action_from_model(value, i) : value);
    if (!std::isfinite(result[at])) {
      throw Error("the actions overflow float32 in robot units, at {}; check the state and the action's statistics",
                  joint_label("action[{}]", i, spec_.action_names));
    }
  }
  const std::span<const float> kept = kept_rows(continuation);
  std::ranges::copy(kept, result.begin());
  spec_.limits.clamp(std::span(result).subspan(kept.size()), spec_.action_width,
                     kept.empty() ? state : kept.last(spec_.action_width));
  return result;
}

std::span<const float> Processor::kept_rows(const std::optional<Continuation>& continuation) const {
  if (!continuation || spec_.limits.step.empty()) return {};
  const int64_t rows = std::min(continuation->delay, std::ssize(continuation->previous) / spec_.action_width);
  return std::span(continuation->previous).first(rows * spec_.action_width);
}

std::vector<std::string> Processor::warnings(const Observation& observation) const {
  std::vector<std::string> warnings = spec_.warnings;
  for (Doubt& doubt : find_doubts(observation, spec_)) warnings.push_back(std::move(doubt.cause));
  if (spec_.truncate_prompts && std::ssize(tokenize(observation.prompt, observation.state)) > spec_.token_limit) {
    warnings.push_back(fmt::format("the prompt is over the limit of {} tokens, and loses its end", spec_.token_limit));
  }
  return warnings;
}

std::vector<std::string> Processor::limits_reached(std::span<const float> actions, std::span<const float> state,
                                                   const std::optional<Continuation>& continuation) const {
  const std::span<const float> kept = kept_rows(continuation);
  return spec_.limits.reached(actions.subspan(kept.size()), spec_.action_width,
                              kept.empty() ? state : kept.last(spec_.action_width), spec_.action_names);
}

std::vector<int32_t> Processor::tokenize(const std::string& prompt, std::span<const float> state) const {
  std::vector<double> normalized = normalize_state(state);
  if (spec_.pad_state_text && spec_.state_width < spec_.settings.state_width) {
    normalized.resize(spec_.settings.state_width);
  }
  return prompt_tokens(tokenizer_, spec_.prompt_format, prompt, normalized);
}

std::vector<double> Processor::normalize_state(std::span<const float> state) const {
  std::vector<double> normalized = state_in_training_terms(state, spec_);
  for (size_t i = 0; i < state.size(); ++i) {
    normalized[i] = spec_.state.normalize(normalized[i], i);
    if (std::isnan(normalized[i])) {
      throw Error("{} normalises to NaN; check its statistics and their eps",
                  joint_label("state[{}]", i, spec_.state_names));
    }
  }
  return normalized;
}

std::vector<float> Processor::normalize_actions(std::span<const float> actions, std::span<const float> state) const {
  const std::vector<double> terms = actions_in_training_terms(actions, state, spec_);
  std::vector<float> result(actions.size() / spec_.action_width * spec_.settings.action_width);
  for (size_t at = 0; at < actions.size(); ++at) {
    const size_t i = at % spec_.action_width;
    result[at / spec_.action_width * spec_.settings.action_width + i] =
        static_cast<float>(spec_.action.normalize(terms[at], i));
  }
  return result;
}

}  // namespace tachy
