// One robot's recent ticks, for a policy that depends on them. Python's `tachy.Episode` does the same for a client.
#pragma once

#include <map>
#include <span>
#include <vector>

#include "engine/request/fields.h"
#include "tasks/policy/policy_spec.h"

namespace tachy {

// Both functions throw unless the tick is the next one, or 0, which starts a new episode.
class EpisodeHistory {
 public:
  // The spec must outlive it.
  explicit EpisodeHistory(const PolicySpec& spec) : spec_(spec) {}

  // The fields, with the tick and the history that the policy needs.
  [[nodiscard]] std::vector<Field> request(int64_t tick, Fields fields) const;
  // Copies what later requests will need of a tick. `actions` is the chunk that answered it, if one did.
  void observe(int64_t tick, Fields fields, std::span<const float> actions = {});

 private:
  void check(int64_t tick) const;

  const PolicySpec& spec_;
  int64_t next_ = 0;
  std::map<int64_t, std::vector<Field>> kept_;
};

}  // namespace tachy
