// What the commands say to a person. Text from a file or an argument stays text: see `io::printable`.
#pragma once

#include <cstdint>
#include <string_view>

namespace tachy::cli {

// A `Progress`. A terminal gets a bar that fills up and then disappears; a log gets one line for each task.
void show_progress(std::string_view task, int64_t done, int64_t total);

// Prints "KIND: MESSAGE" on stderr.
void notify(std::string_view kind, std::string_view message);

}  // namespace tachy::cli
