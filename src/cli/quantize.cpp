#include "cli/quantize.h"

#include <fmt/core.h>

#include "cli/terminal.h"
#include "core/error.h"
#include "graph/quantize.h"
#include "io/hub.h"
#include "runtime/language_model.h"
#include "runtime/model_kind.h"
#include "tools/quantize.h"

namespace tachy::cli {
namespace {

SavedCheckpoint save(const QuantizeArguments& arguments, const EngineOptions& options) {
  const std::optional<std::filesystem::path> folder = io::find_model(arguments.model);
  if (!folder || kind_of(*folder) != ModelKind::language) {
    return quantize_checkpoint(read_policy(arguments.model, arguments.source), options, arguments.out, show_progress);
  }
  if (arguments.source.robot || arguments.source.tokenizer || options.calibration) {
    throw Error("--robot, --tokenizer and --calibration are for policies, and {} is not one; leave them out",
                arguments.model);
  }
  return quantize_language_model(*folder, options, arguments.out, show_progress);
}

}  // namespace

void quantize(const QuantizeArguments& arguments, const EngineOptions& options) {
  const SavedCheckpoint saved = save(arguments, options);
  notify("wrote", arguments.out);
  for (const auto& [format, count] : saved.matrices) fmt::print("{:<11}{} matrices\n", traits(format).name, count);
  fmt::print("weights    {:.1f} MB\n", static_cast<double>(saved.bytes) / 1e6);
}

}  // namespace tachy::cli
