#include "cli/serving.h"

#include <cerrno>
#include <cstring>
#include <fstream>
#include <memory>

#include "cli/picture_commands.h"
#include "cli/serve.h"
#include "core/error.h"
#include "io/hub.h"
#include "runtime/model_kind.h"

namespace tachy::cli {
namespace {

void refuse_flags(const CLI::App& command, std::initializer_list<const char*> flags, const std::string& model,
                  std::string_view kind) {
  for (const char* flag : flags) {
    if (command.count(flag) > 0) throw Error("{} does not apply to {}, which is {}", flag, model, kind);
  }
}

void run_server(const CLI::App& command, const ServeArguments& given, const EngineOptions& engine) {
  const std::optional<std::filesystem::path> folder = io::find_model(given.model);
  // Of a model that is missing, that is the thing to say.
  if (!folder && given.model != kDemo) return serve_policy(given, engine);
  const ModelKind kind = folder ? kind_of(*folder) : ModelKind::other;
  const bool paints = kind == ModelKind::pictures;
  const bool chats = kind == ModelKind::language;
  if (!paints)
    refuse_flags(command, {"--size", "--lora", "--tile", "--tokens"}, given.model, "not a text-to-image model");
  if (!chats) refuse_flags(command, {"--context", "--kv-bits"}, given.model, "not a language model");
  if (!paints && !chats) {
    refuse_flags(command, {"--name"}, given.model, "not a language model or a text-to-image model");
    return serve_policy(given, engine);
  }
  refuse_flags(command, {"--max-batch", "--record", "--robot", "--tokenizer", "--calibration"}, given.model,
               paints ? "a text-to-image model" : "a language model");
  paints ? serve_painter(given, engine) : serve_language_model(given, engine);
}

// It may be a pipe, as from a password manager. Editors add a byte order mark and a line's end.
std::string read_key(const std::string& file) {
  constexpr size_t kMaxBytes = 4096;
  std::ifstream stream(file, std::ios::binary);
  std::string text(kMaxBytes + 1, '\0');
  text.resize(stream.read(text.data(), std::ssize(text)).gcount());
  if (!stream.is_open() || stream.bad()) throw Error("cannot read {}: {}", file, std::strerror(errno));
  if (text.size() > kMaxBytes) throw Error("{} has more than {} bytes; expected only the API key", file, kMaxBytes);
  return CLI::detail::trim_copy(text.substr(text.starts_with("\xEF\xBB\xBF") ? 3 : 0));
}

void add_access_flags(CLI::App& command, serve::ServerOptions& options) {
  command.add_option("--host", options.host, "Listen here; 0.0.0.0 lets other machines in (default: 127.0.0.1)");
  command.add_option("--port", options.port, "0 takes a free one (default: 8000)")->check(CLI::Range(0, 65535));
  auto* file = command.add_option_function<std::string>(
      "--api-key-file", [&options](const std::string& name) { options.api_key = read_key(name); },
      "Refuse clients without the key that this holds (default: $TACHY_API_KEY is the key)");
  // An optional would take an empty key, as from an unset shell variable, for no key.
  auto* key = command.add_option_function<std::string>(
      "--api-key", [&options](const std::string& text) { options.api_key = text; },
      "The key itself, which other users can see while the program starts");
  file->type_name("FILE")->excludes(key);
  command.add_flag("--no-api-key", options.no_api_key, "Answer anyone who can reach the port, whatever the --host")
      ->excludes(file, key);
  command.add_option("--allow-origin", options.allowed_origins, "Answer the web pages at this origin; once for each")
      ->type_name("URL")
      ->allow_extra_args(false);
}

void add_serve(CLI::App& app) {
  CLI::App& command = *app.add_subcommand(
      "serve", "Serve a policy over openpi's websocket, or a language model or FLUX over OpenAI's API");
  const auto given = std::make_shared<ServeArguments>();
  const auto engine = std::make_shared<EngineOptions>();
  command
      .add_option("MODEL", given->model,
                  "A policy, a language model or FLUX: a folder, an id in the hub's cache, or demo")
      ->required();
  add_access_flags(command, given->server);
  command.add_option("--max-batch", given->max_batch, "The most of a policy's requests that run together (default: 8)")
      ->check(CLI::Range(int64_t{1}, kMaxBatch));
  command.add_option("--record", given->record, "Keep a policy's answers and requests here")->type_name("DIR");
  add_source_flags(command, given->source);
  command.add_option("--name", given->name, "What clients call a language model or FLUX (default: MODEL)");
  add_language_flags(command, given->language);
  command.add_option("--size", given->size, "Of the pictures of requests that name none (default: 1024x1024)")
      ->type_name("WxH");
  add_painter_flags(command, given->painter);
  add_engine_flags(command, *engine);
  command.callback([&command, given, engine] {
    const char* key = std::getenv("TACHY_API_KEY");
    if (!given->server.api_key && !given->server.no_api_key && key != nullptr) given->server.api_key = key;
    run_server(command, *given, *engine);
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
