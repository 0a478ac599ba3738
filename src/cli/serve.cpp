#include "cli/serve.h"

#include <fmt/format.h>
#include <malloc.h>

#include <array>
#include <csignal>
#include <cstdlib>

#include "chat/open_chat.h"
#include "cli/build_digest.h"
#include "cli/terminal.h"
#include "serve/openai/server.h"
#include "tasks/policy/metadata.h"

namespace tachy::cli {
namespace {

// The Python package's `tachy` passes a downloaded model as its folder: .../models--OWNER--NAME/snapshots/COMMIT.
std::string served_name(const std::string& model) {
  constexpr std::string_view kPrefix = "models--";
  const std::filesystem::path snapshots = std::filesystem::path(model).parent_path();
  std::string name = snapshots.parent_path().filename();
  const size_t dashes = name.find("--", kPrefix.size());
  if (snapshots.filename() != "snapshots" || !name.starts_with(kPrefix) || dashes == std::string::npos) return model;
  return name.replace(dashes, 2, "/").substr(kPrefix.size());
}

void prepare_process() {
  // A closed log or a recording at its size limit must fail a write, and not end the server.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  // Left alone, glibc raises these with each large block that is freed, and every thread then keeps the memory of the
  // largest message that it ever read. Usual frames stay below them, and so cost no page faults.
  mallopt(M_MMAP_THRESHOLD, 8 << 20);
  mallopt(M_TRIM_THRESHOLD, 8 << 20);
}

}  // namespace

serve::Run describe_run(const std::string& model, const Policy& policy, int64_t max_batch) {
  constexpr std::array kKernels{"best", "portable", "vendor"};
  const Engine& engine = policy.model().engine();
  const EngineOptions& options = policy.model().options();
  return {.version = TACHY_VERSION,
          .model = model,
          .device = engine.executor().usage().device,
          .precision = std::string(precision_name(engine.precision())) + overrides_text(options.overrides),
          .kernels = kKernels.at(static_cast<size_t>(options.cuda.kernels)),
          .max_batch = max_batch,
          .calibration = options.calibration ? digest_of(*options.calibration) : "",
          .build = build_digest()};
}

void serve_policy(const ServeArguments& arguments, const EngineOptions& options) {
  prepare_process();
  Processor processor = open_policy(arguments.model, arguments.source);
  if (arguments.record) serve::prepare_recording_folder(*arguments.record);
  notify("using", summary_of(processor.spec()));

  // It listens before the weights load, so that an early client waits instead of being refused.
  serve::Service service(processor, arguments.max_batch, notify);
  serve::ServerOptions listening = arguments.server;
  listening.on_signal = [&service] {
    // Loading cannot be interrupted, and leaves nothing to save.
    if (!service.is_open()) std::_Exit(0);
    service.stop();
  };
  std::optional<serve::Server> server(std::in_place, service, listening);
  notify("listening", server->url());

  Policy policy(std::move(processor), options, show_progress,
                {.max_batch = arguments.max_batch, .with_identity = true});
  const serve::Act act = [&](std::span<const Observation> batch) { return policy.act_together(batch); };
  policy.warm_up();
  const serve::Run run = describe_run(arguments.model, policy, arguments.max_batch);
  auto recorder = arguments.record ? std::make_unique<serve::Recorder>(*arguments.record, run) : nullptr;
  if (recorder) notify("recording", recorder->path().string());
  service.open(std::move(recorder), policy.identity());
  server->greet();
  notify("ready", fmt::format("{} on {}", run.precision, run.device));
  service.run(act);
  server.reset();  // The last replies, and so the last records, are written meanwhile.
  service.close();
}

void serve_language_model(const ServeArguments& arguments, const EngineOptions& options) {
  prepare_process();
  const auto load = [&] { return open_chat(arguments.model, arguments.language, options, show_progress); };
  serve::run_openai_server(arguments.server, arguments.name.value_or(served_name(arguments.model)), load, notify);
}

void serve_painter(const ServeArguments& arguments, const EngineOptions& options) {
  prepare_process();
  const PictureSize size = picture_size_named(arguments.size);
  Painter painter(arguments.model, arguments.painter, options);
  const std::string name = arguments.name.value_or(served_name(arguments.model));
  serve::run_openai_server(arguments.server, name, painter, size, show_progress, notify);
}

}  // namespace tachy::cli
