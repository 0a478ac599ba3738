#include "cli/quantize.h"

#include <fmt/core.h>

#include "cli/terminal.h"
#include "graph/quantize.h"
#include "runtime/quantize_checkpoint.h"

namespace tachy::cli {

void quantize(const QuantizeArguments& arguments, const EngineOptions& options) {
  const PolicySpec spec = read_policy(arguments.model, arguments.source);
  const SavedCheckpoint saved = quantize_checkpoint(spec, options, arguments.out, show_progress);
  notify("wrote", arguments.out);
  for (const auto& [format, count] : saved.matrices) fmt::print("{:<11}{} matrices\n", traits(format).name, count);
  fmt::print("weights    {:.1f} MB\n", static_cast<double>(saved.bytes) / 1e6);
}

}  // namespace tachy::cli
