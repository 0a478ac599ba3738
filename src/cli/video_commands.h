// The grammar of `tachy infer-actions`.
#pragma once

#include "cli/flags.h"
#include "models/cosmos3/windows.h"

namespace tachy::cli {

// --domain, --viewpoint, --fps, --chunk, --resolution and --compute-steps.
void add_video_task_flags(CLI::App& command, VideoTask& task);

void add_video_commands(CLI::App& app);

}  // namespace tachy::cli
