// The commands that are not tools.
#pragma once

#include "tools/command.h"

namespace tachy::cli {

// A task's own command, made from its table: the flags are a request's fields, and --out takes the result.
Command task_command(const Task& task);
// These two tasks have more to them: named cameras, and a conversation.
Command act_command();
Command chat_command();

Command serve_command();
Command replay_command();
Command export_command();
Command demo_command();

}  // namespace tachy::cli
