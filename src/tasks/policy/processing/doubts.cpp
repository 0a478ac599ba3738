#include "tasks/policy/processing/doubts.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <optional>
#include <ranges>

#include "engine/checks.h"
#include "io/text/spaces.h"
#include "tasks/policy/processing/cameras.h"
#include "tasks/policy/processing/joints.h"
#include "tasks/policy/processing/training_terms.h"

namespace tachy {
namespace {

// No draw from a standard normal reaches it.
constexpr float kFarNoise = 10;
// 4:3 and 3:2 differ by more than this factor, and 848x480 and 16:9 by far less.
constexpr double kOtherAspect = 1.1;

std::optional<Doubt> absent_cameras(const Observation& observation, std::span<const Frame* const> frames,
                                    const PolicySpec& spec) {
  std::vector<std::string_view> absent;
  for (size_t i = 0; i < frames.size(); ++i) {
    if (frames[i] == nullptr && !spec.cameras[i].optional) absent.push_back(spec.cameras[i].names.front());
  }
  if (absent.empty()) return std::nullopt;
  return Doubt{Risk::absent_camera,
               fmt::format(fmt::runtime(absent.size() == 1 ? "camera {} is required, and has no image"
                                                           : "cameras {} are required, and have no image"),
                           fmt::join(absent, " and ")),
               fmt::format("Received: {:.100}", fmt::join(observation.images | std::views::keys, ", "))};
}

// The model would see other borders than in training, and a scene that is cropped, stretched or on its side.
std::optional<Doubt> other_aspect(const Frame* frame, const Camera& camera, int64_t image_size) {
  if (frame == nullptr || camera.width == 0 || image_size == 0) return std::nullopt;
  if (frame->width == image_size && frame->height == image_size) return std::nullopt;  // The client has padded it.
  const double ratio =
      static_cast<double>(frame->width * camera.height) / static_cast<double>(frame->height * camera.width);
  if (std::max(ratio, 1 / ratio) <= kOtherAspect) return std::nullopt;
  return Doubt{
      Risk::other_aspect,
      fmt::format("camera {} has another aspect ratio than training's {}x{}", camera.names.front(), camera.width,
                  camera.height),
      fmt::format(
          "Its frame is {}x{}. Check its resolution and rotation; or, if training had another size, give it as the "
          R"(camera's "width" and "height" in a robot file)",
          frame->width, frame->height)};
}

// `given` holds rows in robot units, and `terms` the same in the terms of the statistics.
std::optional<Doubt> far_joints(Risk risk, std::span<const float> given, std::span<const double> terms, size_t width,
                                const Normalizer& statistics, std::span<const std::string> names) {
  std::vector<std::string> joints;
  std::vector<std::string> values;
  for (size_t i = 0; i < width; ++i) {
    size_t at = i;
    while (at < terms.size() && !statistics.is_far(terms[at], i)) at += width;
    if (at >= terms.size()) continue;
    joints.push_back(risk == Risk::far_state ? joint_label("state[{}]", i, names)
                                             : joint_label("previous_actions[:, {}]", i, names));
    const auto [low, high] = statistics.usual_range(i);
    const std::string converted = terms[at] == given[at] ? "" : fmt::format(", in training's terms {:.4g},", terms[at]);
    values.push_back(fmt::format("{:.4g}{} where {:.4g} to {:.4g} is usual", given[at], converted, low, high));
  }
  if (joints.empty()) return std::nullopt;
  return Doubt{
      risk,
      fmt::format("{} {} far outside the training data", fmt::join(joints, ", "), joints.size() == 1 ? "is" : "are"),
      fmt::format("Found {}. Check the units (degrees or radians) and the order of the joints",
                  fmt::join(values, "; "))};
}

}  // namespace

std::vector<Doubt> find_doubts(const Observation& observation, const PolicySpec& spec) {
  std::vector<Doubt> doubts;
  const auto add = [&](std::optional<Doubt> doubt) {
    if (doubt && std::ranges::count(doubts, doubt->cause, &Doubt::cause) == 0) doubts.push_back(*std::move(doubt));
  };
  const std::vector<const Frame*> frames = bind_cameras(observation.images, spec);
  add(absent_cameras(observation, frames, spec));
  for (size_t i = 0; i < frames.size(); ++i) add(other_aspect(frames[i], spec.cameras[i], spec.settings.image_size));
  const std::vector<float>& state = observation.state;
  add(far_joints(Risk::far_state, state, state_in_training_terms(state, spec), state.size(), spec.state,
                 spec.state_names));
  for (const Moment& moment : observation.history) {
    if (moment.state.size() != state.size() || !all_finite(moment.state)) continue;  // Unread, or refused elsewhere.
    add(far_joints(Risk::far_state, moment.state, state_in_training_terms(moment.state, spec), state.size(), spec.state,
                   spec.state_names));
  }
  if (observation.continuation) {
    const std::vector<float>& previous = observation.continuation->previous;
    add(far_joints(Risk::far_previous_actions, previous, actions_in_training_terms(previous, state, spec),
                   spec.action_width, spec.action, spec.action_names));
  }
  if (std::ranges::any_of(observation.noise, [](float value) { return std::abs(value) > kFarNoise; })) {
    add(Doubt{Risk::far_noise, fmt::format("the noise has values beyond ±{}", kFarNoise),
              "Draw it from a standard normal, or give a seed"});
  }
  // An empty default prompt says that the policy was trained without text.
  if (spec.has_prompt() && io::trimmed(observation.prompt).empty() && spec.default_prompt != "") {
    add(Doubt{Risk::empty_prompt, "the prompt is empty", "Send the task's text, as in training"});
  }
  return doubts;
}

}  // namespace tachy
