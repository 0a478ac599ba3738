// The grammar of `tachy demo`, `tachy check`, `tachy calibrate` and `tachy quantize`.
#pragma once

#include "cli/flags.h"

namespace tachy::cli {

void add_proving_commands(CLI::App& app);

}  // namespace tachy::cli
