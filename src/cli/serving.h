// The grammar of `tachy serve` and `tachy replay`.
#pragma once

#include "cli/flags.h"

namespace tachy::cli {

void add_serving_commands(CLI::App& app);

}  // namespace tachy::cli
