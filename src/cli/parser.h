// The command line's grammar, which is made from the commands' and the families' option tables.
#pragma once

#include <string>
#include <vector>

#include "tools/command.h"

namespace tachy::cli {

struct FileArgument {
  std::string flag;  // Such as "--data", or "MODEL".
  std::string text;
};

// Throws if an output names the same file as an input or another output, or a file in a folder that an input names. A
// file that the command only comes to read later, such as an adapter's base, is refused then.
void refuse_inputs_as_outputs(const std::vector<FileArgument>& inputs, const std::vector<FileArgument>& outputs);

// Runs the command that the arguments name, reports any error, and returns the exit status.
int run_program(const std::vector<Command>& commands, std::vector<std::string> arguments);

}  // namespace tachy::cli
