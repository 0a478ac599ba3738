#include <fmt/core.h>

#include "cli/clip_workload.h"
#include "cli/commands.h"
#include "cli/language_workload.h"
#include "cli/picture_workload.h"
#include "cli/terminal.h"
#include "cli/workload.h"
#include "core/error.h"

namespace tachy::cli {
namespace {

// A token after the cached ones; then a prompt's first run, at each length up to the prompt's.
std::filesystem::path tune_language(const WorkloadArguments& arguments, const EngineOptions& options) {
  LanguageWorkload workload(arguments, 1);
  DecoderModel model(*workload.weights, workload.config, workload.language, options, show_progress);
  Executor& executor = model.engine().executor();
  model.start(workload.tokens(arguments.cached), {}, [] { return true; });
  std::filesystem::path table = cuda::tune(executor, 0, show_progress);
  for (const int64_t rows : model.runs()) {
    if (rows == 1 || rows > arguments.prefill) continue;
    model.rewind(0);
    table = cuda::tune(executor, model.append(workload.tokens(rows)), show_progress);
  }
  return table;
}

// Leaves its results for the next entry point.
std::filesystem::path tune_and_run(Executor& executor, size_t entry) {
  executor.run(entry);
  std::filesystem::path table = cuda::tune(executor, entry, show_progress);
  executor.run(entry);
  return table;
}

std::filesystem::path tune_picture(const WorkloadArguments& arguments, const EngineOptions& options) {
  PictureWorkload workload(arguments);
  workload.steps = 1;
  const PictureModel model = workload.load(options);
  Executor& executor = model.engine().executor();
  std::filesystem::path table;
  model.draw(workload.drawing(), executor, [&](size_t entry) { table = tune_and_run(executor, entry); }, no_progress);
  return table;
}

std::filesystem::path tune_clip(const WorkloadArguments& arguments, const EngineOptions& options) {
  ClipWorkload workload(arguments);
  const ClipModel model = workload.load(options);
  Executor& executor = model.engine().executor();
  std::filesystem::path table;
  model.answer(workload.request(), executor, [&](size_t entry) { table = tune_and_run(executor, entry); });
  return table;
}

}  // namespace

void tune(const WorkloadArguments& arguments, const EngineOptions& options) {
  if (options.device == Device::cpu) throw Error("only a GPU has kernels to tune; leave out --device cpu");
  if (const auto reason = cuda::unavailable()) throw Error("there is no GPU to tune: {}", *reason);
  if (arguments.model == "quant") return fmt::print("{}\n", tune_quant(options.cuda).string());
  if (is_picture_workload(arguments.model)) return fmt::print("{}\n", tune_picture(arguments, options).string());
  if (is_clip_workload(arguments.model)) return fmt::print("{}\n", tune_clip(arguments, options).string());
  if (is_language_workload(arguments.model)) return fmt::print("{}\n", tune_language(arguments, options).string());
  const Workload workload(arguments);
  const RequestRange& range = workload.range;
  RandomInputs inputs(arguments, workload);
  const ActionModel model = workload.load(options);
  Executor& executor = model.engine().executor();

  // Each bucket of the largest batch, at its longest length in the range.
  std::filesystem::path table;
  for (int64_t tokens = range.min_tokens; tokens <= range.max_tokens; ++tokens) {
    tokens = std::min(token_bucket(tokens, range.token_limit, range.max_batch), range.max_tokens);
    const size_t entry = model.write_inputs(inputs.batch(range.max_cameras, tokens), executor);
    executor.run(entry);
    table = cuda::tune(executor, entry, show_progress);
  }
  fmt::print("{}\n", table.string());
}

}  // namespace tachy::cli
