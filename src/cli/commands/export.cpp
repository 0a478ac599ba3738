// The Python package's `tachy` runs this command itself, with LeRobot's writer. Here it has its help.
#include "cli/commands/commands.h"

namespace tachy::cli {
namespace {

void run_export(const Invocation& /*call*/) {
  throw Error(
      "only the Python package's `tachy` command exports, since LeRobot writes the data set. Install the package with "
      "its `export` extra where LeRobot is installed, and run the command there");
}

}  // namespace

Command export_command() {
  return {
      "export",
      "Write a recording as a LeRobot data set",
      run_export,
      {Option::path("recording", "The folder of `serve --record`, or one file of it").mandatory().spelt("RECORDING"),
       Option::output("out", "A new or empty folder for the data set", "DIR").mandatory(),
       Option::integer("fps", "Its frames a second (default: the rate of the requests)", 1, 240),
       Option::number("gap", "A pause of more seconds ends an episode (default: 3 usual intervals, at least 2 s)", 0,
                      1e9),
       Option::flag("lossless", "Store PNG images in place of videos; an episode must then fit in memory")}};
}

}  // namespace tachy::cli
