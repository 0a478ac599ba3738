// One policy of a server, with what its clients are told of it.
#pragma once

#include <memory>
#include <string>

#include "engine/model.h"
#include "serve/openpi/batcher.h"
#include "tasks/policy/recording/recorder.h"

namespace tachy::serve {

// It is on its device, and warm.
struct LoadedPolicy {
  const Family& family;
  Processor processor;
  std::string identity;
  Act act;  // It owns the device's memory.
  RecordedRun run;
};

struct ServedPolicy : LoadedPolicy {
  // `can_be_replaced` is whether the server may load another.
  ServedPolicy(LoadedPolicy loaded, int64_t max_batch, bool can_be_replaced);

  std::string metadata;                // A websocket's first message.
  std::string description;             // What GET /v1/run answers.
  std::unique_ptr<Recorder> recorder;  // Null if nothing is recorded.
};

// Throws if the two differ in what a state or an action means. Clients that take the newest policy would not notice.
void check_same_robot(const LoadedPolicy& serving, const LoadedPolicy& next);

}  // namespace tachy::serve
