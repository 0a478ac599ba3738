// The flags that describe the work of plan, bench, tune and verify.
#pragma once

#include <CLI/CLI.hpp>

#include "cli/commands.h"

namespace tachy::cli {

// Parsing then refuses a flag that the kind of model would ignore, so that no figure is of other work than was asked.
void add_workload_flags(CLI::App& command, WorkloadArguments& workload);

}  // namespace tachy::cli
