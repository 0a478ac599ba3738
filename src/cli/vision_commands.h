// `tachy embed` and `tachy upscale`.
#pragma once

#include "cli/flags.h"

namespace tachy::cli {

void add_vision_commands(CLI::App& app);

}  // namespace tachy::cli
