// Keeps every command from writing over what it reads.
#pragma once

#include "tools/command.h"

namespace tachy::cli {

// Throws if an output among the options names the same file as an input or another output, or a file in a folder that
// an input names. A file that the command only comes to read later, such as an adapter's base, is refused then.
void refuse_inputs_as_outputs(const OptionTable& table, const Invocation& call);

}  // namespace tachy::cli
