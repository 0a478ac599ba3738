// The command line's grammar, which is made from the commands' and the families' option tables.
#pragma once

#include <string>
#include <vector>

#include "tools/command.h"

namespace tachy::cli {

// Runs the command that the arguments name, reports any error, and returns the exit status.
int run_program(const std::vector<Command>& commands, std::vector<std::string> arguments);

}  // namespace tachy::cli
