#include "tasks/policy/processing/processor.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "engine/checks.h"
#include "engine/request/fields.h"
#include "tasks/policy/formats/tokenizer_source.h"
#include "tasks/policy/processing/cameras.h"
#include "tasks/policy/processing/doubts.h"
#include "tasks/policy/processing/history.h"
#include "tasks/policy/processing/joints.h"
#include "tasks/policy/processing/processing.h"

namespace tachy {
namespace {

// An error about an earlier moment says which one it is.
template <class Work>
void at_moment(const Moment& moment, int64_t now, const Work& work) try {
  work();
} catch (const Error& error) {
  if (moment.tick == now) throw;
  throw Error("history/{}: {}", moment.tick, error.what());
}

}  // namespace

Processor::Processor(PolicySpec spec, const std::optional<std::filesystem::path>& tokenizer) : spec_(std::move(spec)) {
  if (spec_.has_prompt()) tokenizer_ = open_tokenizer(spec_, tokenizer);
}

const PolicyTokenizer& Processor::tokenizer() const {
  if (!tokenizer_) throw Error("{} reads no text, and has no tokenizer", spec_.title);
  return *tokenizer_;
}

ActionRequest Processor::prepare(const Observation& observation) const {
  std::ignore = bind_cameras(observation.images, spec_);
  ActionRequest request{.tick = tick_of(observation, spec_), .is_made_up = observation.is_made_up};
  add_prompt(observation, request);
  if (spec_.settings.noise_size() > 0) request.noise = observation.noise;
  check_noise(request.noise, spec_.settings);
  add_states(observation, request);
  add_continuation(observation, request);
  check_ensemble(observation, spec_);
  for (const Doubt& doubt : find_doubts(observation, spec_)) {
    refuse_unless_allowed(doubt.risk, spec_.allowed, fmt::format("{}. {}", doubt.cause, doubt.detail));
  }
  add_frames(observation, request);
  return request;
}

void Processor::add_prompt(const Observation& observation, ActionRequest& request) const {
  request.tokens = tokenize(observation.prompt, observation.state);
  if (std::ssize(request.tokens) <= spec_.token_limit) return;
  // The references cut the end off, and the state with it.
  if (!spec_.truncate_prompts) {
    throw Error("the prompt{} {} tokens; this policy's limit is {}. Shorten the prompt",
                spec_.prompt_format == PromptFormat::task_and_state ? " and the state take" : " takes",
                request.tokens.size(), spec_.token_limit);
  }
  request.tokens.resize(spec_.token_limit);
}

void Processor::add_states(const Observation& observation, ActionRequest& request) const {
  const PolicySettings& settings = spec_.settings;
  for (const Moment& moment : moments_at(observation, settings.state_ages, spec_)) {
    at_moment(moment, request.tick, [&] {
      if (settings.takes_state) {
        std::vector<double> state = processing_of(spec_).state(spec_, moment.state);
        state.resize(settings.state_width);
        request.state.insert(request.state.end(), state.begin(), state.end());
        if (!all_finite(request.state)) throw Error("the state overflows float32 once normalised; check its units");
      }
      if (std::ssize(moment.environment) != settings.environment_width) {
        throw Error("the environment state has {} values; expected {}, as in the policy's training data",
                    moment.environment.size(), settings.environment_width);
      }
      for (size_t i = 0; i < moment.environment.size(); ++i) {
        request.environment.push_back(static_cast<float>(spec_.environment.normalize(moment.environment[i], i)));
      }
      if (!all_finite(request.environment)) throw Error("the environment state is not finite once normalised");
    });
  }
}

void Processor::add_continuation(const Observation& observation, ActionRequest& request) const {
  const auto& continuation = observation.continuation;
  if (!continuation) return;
  if (!spec_.settings.continues) {
    throw Error("{} has no real-time chunking; send no previous actions", spec_.title);
  }
  request.previous = normalize_actions(continuation->previous, observation.state);
  request.delay = continuation->delay;
  request.horizon = continuation->horizon;
  check_continuation(request, spec_.settings, spec_.chunking);
  if (spec_.chunking.pins_rows() && !request.previous.empty() && request.delay > spec_.trained_delay) {
    throw Error("the delay is {}; expected at most {}, the rtc_training_max_delay that the policy was trained with",
                request.delay, spec_.trained_delay);
  }
}

void Processor::add_frames(const Observation& observation, ActionRequest& request) const {
  const std::vector<const Frame*> present = bind_cameras(observation.images, spec_);
  std::vector<std::vector<Frame>> by_camera(present.size());
  for (const Moment& moment : moments_at(observation, spec_.settings.frame_ages, spec_)) {
    at_moment(moment, request.tick, [&] {
      const std::vector<const Frame*> frames = bind_cameras(moment.images, spec_);
      for (size_t i = 0; i < frames.size(); ++i) {
        const Camera& camera = spec_.cameras[i];
        // The references mask an absent camera and give it no positions, so leaving it out is exact.
        if (present[i] == nullptr && !spec_.settings.needs_every_camera) continue;
        if (frames[i] == nullptr) throw Error("camera {} has no image", camera.names.front());
        by_camera[i].push_back(frame_for_model(*frames[i], camera, spec_));
      }
    });
  }
  for (const std::vector<Frame>& frames : by_camera) std::ranges::copy(frames, std::back_inserter(request.frames));
}

std::vector<float> Processor::finish(std::span<const float> actions, const Observation& observation) const {
  const auto& continuation = observation.continuation;
  const std::span<const float> state = observation.state;
  std::vector<double> wide = processing_of(spec_).actions(spec_, actions, state);
  ensemble(wide, observation, spec_);
  std::vector<float> result(wide.begin(), wide.end());
  for (size_t at = 0; at < result.size(); ++at) {
    if (std::isfinite(result[at])) continue;
    throw Error("the actions overflow float32 in robot units, at {}; check the state and the action's statistics",
                joint_label("action[{}]", at % spec_.action_width, spec_.action_names));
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
  if (!tokenizer_) return {};
  const Processing& processing = processing_of(spec_);
  const std::vector<double> normalized = processing.state(spec_, state);
  check_prompt(prompt);
  return processing.tokens(spec_, *tokenizer_, prompt, normalized);
}

std::vector<float> Processor::normalize_actions(std::span<const float> actions, std::span<const float> state) const {
  return processing_of(spec_).normalize_actions(spec_, actions, state);
}

}  // namespace tachy
