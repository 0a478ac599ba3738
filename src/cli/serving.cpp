#include "cli/serving.h"

#include <memory>

#include "cli/serve.h"

namespace tachy::cli {
namespace {

void add_serve(CLI::App& app) {
  CLI::App& command = *app.add_subcommand("serve", "Answer robots over openpi's websocket protocol");
  const auto given = std::make_shared<ServeArguments>();
  const auto engine = std::make_shared<EngineOptions>();
  command.add_option("MODEL", given->model, kModelHelp)->required();
  command.add_option("--host", given->server.host, "Listen here; 0.0.0.0 lets other machines in (default: 127.0.0.1)");
  command.add_option("--port", given->server.port, "0 takes a free one (default: 8000)")->check(CLI::Range(0, 65535));
  // An optional would take an empty key, as from an unset shell variable, for no key.
  command.add_option_function<std::string>(
      "--api-key", [given](const std::string& key) { given->server.api_key = key; },
      "Refuse clients without this key (default: $TACHY_API_KEY)");
  command.add_option("--max-batch", given->max_batch, "The most requests that run together (default: 8)")
      ->check(CLI::Range(int64_t{1}, kMaxBatch));
  command.add_option("--record", given->record, "Keep every answer and its request here")->type_name("DIR");
  add_source_flags(command, given->source);
  add_engine_flags(command, *engine);
  command.callback([given, engine] {
    const char* key = std::getenv("TACHY_API_KEY");
    if (!given->server.api_key && key != nullptr) given->server.api_key = key;
    run_server(*given, *engine);
  });
}

void add_replay(CLI::App& app) {
  CLI::App& command = *app.add_subcommand("replay", "Run recorded requests again, and compare the answers");
  const auto given = std::make_shared<ReplayArguments>();
  const auto engine = std::make_shared<EngineOptions>();
  command.add_option("MODEL", given->model, kModelHelp)->required();
  command.add_option("RECORDING", given->recording, "The folder of `serve --record`, or one file of it")->required();
  command.add_option("--show", given->show, "Instead, write the images and prompts that the model saw here")
      ->type_name("DIR");
  add_source_flags(command, given->source);
  add_engine_flags(command, *engine);
  command.callback([given, engine] { replay(*given, *engine); });
}

}  // namespace

void add_serving_commands(CLI::App& app) {
  add_serve(app);
  add_replay(app);
}

}  // namespace tachy::cli
