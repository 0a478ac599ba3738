// The command line's grammar for pictures.
#pragma once

#include "cli/flags.h"
#include "tasks/image/generator.h"

namespace tachy::cli {

// --lora and --tile.
void add_painter_flags(CLI::App& command, PainterOptions& options);
void add_picture_commands(CLI::App& app);

}  // namespace tachy::cli
