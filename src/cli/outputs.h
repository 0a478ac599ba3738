// Keeps every command from writing over what it reads.
#pragma once

namespace CLI {
class App;
}

namespace tachy::cli {

// Throws if --out, --plot or --trace of a parsed command names the same file as another of its arguments, or a file in
// a folder that one names. A file that the command only comes to read later, such as an adapter's base, is refused
// then.
void refuse_inputs_as_outputs(const CLI::App& command);

}  // namespace tachy::cli
