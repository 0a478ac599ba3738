// What a robot tells its policy, in its own units.
#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "tasks/policy/action_model.h"
#include "tasks/policy/chunking.h"

namespace tachy {

// In any order, each under a camera's name or that name's last part. Optional cameras may be absent.
using NamedFrames = std::vector<std::pair<std::string, Frame>>;

// One tick of an episode. It need hold only what the policy reads of that tick.
struct Moment {
  int64_t tick = 0;
  NamedFrames images;
  std::vector<float> state;
  std::vector<float> environment;
  std::vector<float> actions;  // The chunk that answered it.
};

struct Observation {
  NamedFrames images;
  std::vector<float> state;
  std::string prompt;
  std::vector<float> noise;  // Of `PolicySettings::noise_size`; see `seeded_noise`.
  std::optional<Continuation> continuation;
  std::vector<float> environment;  // The state of the scene, which a simulator may report.

  // A policy keeps nothing between requests, so that two robots cannot mix. One that depends on the past needs to know
  // which tick of its episode this is, from 0, and needs the earlier ones that history.h names.
  std::optional<int64_t> tick;
  std::vector<Moment> history;

  bool is_made_up = false;  // As an ActionRequest may be.
};

}  // namespace tachy
