// The "name=value" options of a load.
#pragma once

#include <optional>

#include "runtime/engine.h"
#include "runtime/source.h"

namespace tachy::capi {

struct Options {
  EngineOptions engine;
  SourceOptions source;
  std::optional<ChunkingSettings::Schedule> rtc_schedule;
  std::optional<float> rtc_max_guidance;
  bool quiet = false;
};

// `list` is null, or ends in null. Throws for a name or a value that it does not know.
Options read_options(const char* const* list);

}  // namespace tachy::capi
