// The "name=value" options of a load.
#pragma once

#include <optional>

#include "engine/engine.h"
#include "models/cosmos3/windows.h"
#include "runtime/language_model.h"
#include "runtime/source.h"
#include "tasks/image/generator.h"

namespace tachy::capi {

struct Options {
  EngineOptions engine;
  bool quiet = false;
};

struct PolicyLoadOptions : Options {
  SourceOptions source;
  std::optional<ChunkingSettings::Mode> rtc_mode;
  std::optional<ChunkingSettings::Schedule> rtc_schedule;
  std::optional<float> rtc_max_guidance;
};

struct ChatLoadOptions : Options {
  LanguageOptions language;
};

struct VideoLoadOptions : Options {
  VideoTask task;
};

struct PainterLoadOptions : Options {
  PainterOptions painter;
};

// `list` is null, or ends in null. Throws for a name or a value that it does not know.
Options read_model_options(const char* const* list);
PolicyLoadOptions read_policy_options(const char* const* list);
ChatLoadOptions read_chat_options(const char* const* list);
VideoLoadOptions read_video_options(const char* const* list);
PainterLoadOptions read_painter_options(const char* const* list);

}  // namespace tachy::capi
