#include <malloc.h>

#include <csignal>
#include <cstdlib>
#include <cstring>
#include <fstream>

#include "cli/commands/commands.h"
#include "cli/recorded_run.h"
#include "io/text/spaces.h"
#include "serve/openai/server.h"
#include "serve/openpi/server.h"
#include "tasks/policy/metadata.h"
#include "tasks/policy/policy.h"

namespace tachy::cli {
namespace {

constexpr auto kHost = Option::text("host", "Listen here; 0.0.0.0 lets other machines in (default: 127.0.0.1)");
constexpr auto kPort = Option::integer("port", "0 takes a free one (default: 8000)", 0, 65535);
constexpr auto kKeyFile = Option::path(
    "api_key_file", "Refuse clients without the key that this holds (default: $TACHY_API_KEY is the key)", "FILE");
constexpr auto kKey = Option::text("api_key", "The key itself, which other users can see while the program starts")
                          .excluding("api_key_file");
constexpr auto kNoKey = Option::flag("no_api_key", "Answer anyone who can reach the port, whatever the --host")
                            .excluding("api_key_file,api_key");
constexpr auto kAllowOrigin =
    Option::text("allow_origin", "Answer the web pages at this origin; once for each", "URL").repeated();
constexpr auto kName = Option::text("name", "What clients of OpenAI's API call the model (default: MODEL)");

// It may be a pipe, as from a password manager. Editors add a byte order mark and a line's end.
std::string read_key(const std::string& file) {
  constexpr size_t kMaxBytes = 4096;
  std::ifstream stream(file, std::ios::binary);
  std::string text(kMaxBytes + 1, '\0');
  text.resize(stream.read(text.data(), std::ssize(text)).gcount());
  if (!stream.is_open() || stream.bad()) throw Error("cannot read {}: {}", file, std::strerror(errno));
  if (text.size() > kMaxBytes) throw Error("{} has more than {} bytes; expected only the API key", file, kMaxBytes);
  return std::string(io::trimmed(text.substr(text.starts_with("\xEF\xBB\xBF") ? 3 : 0)));
}

serve::ServerOptions server_options(const Options& given) {
  serve::ServerOptions options{
      .api_key = given.text(kKey), .no_api_key = given.flag(kNoKey), .allowed_origins = given.texts(kAllowOrigin)};
  options.host = given.text(kHost).value_or(options.host);
  options.port = given.integer(kPort).value_or(options.port);
  if (const auto file = given.text(kKeyFile)) options.api_key = read_key(*file);
  const char* key = std::getenv("TACHY_API_KEY");
  if (!options.api_key && !options.no_api_key && key != nullptr) options.api_key = key;
  return options;
}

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

void serve_policy(const Invocation& call, serve::ServerOptions listening, Runner& runner) {
  if (call.options.has(kName)) throw Error("--name does not apply to {}, which is a robot policy", call.source->name);
  const Log& log = call.reporter.log;
  const int64_t max_batch = call.options.integer(policy::kMaxBatchOption).value_or(8);
  const std::optional<std::string> record = call.options.text(policy::kRecord);
  const auto model = call.source->open_as<PolicyModel>(call.options);
  // It listens before the weights load, so that an early client waits instead of being refused.
  serve::Service service(model->processor(), max_batch, log);
  if (record) prepare_recording_folder(*record);
  log("using", summary_of(model->spec()));
  listening.on_signal = [&service] {
    // Loading cannot be interrupted, and leaves nothing to save.
    if (!service.is_open()) std::_Exit(0);
    service.stop();
  };
  std::optional<serve::Server> server(std::in_place, service, listening);
  log("listening", server->url());

  Policy policy(*model, runner, {.max_batch = max_batch, .with_identity = true});
  policy.warm_up();
  const RecordedRun run = describe_run(call.source->name, runner, max_batch);
  auto recorder = record ? std::make_unique<Recorder>(*record, run) : nullptr;
  if (recorder) log("recording", recorder->path().string());
  service.open(std::move(recorder), call.source->family, policy.identity());
  server->greet();
  log("ready", fmt::format("{} on {}", run.precision, run.device));

  service.run([&](std::span<const Observation> batch) { return policy.act_together(batch); });
  server.reset();  // The last replies, and so the last records, are written meanwhile.
  service.close();
}

void run_server(const Invocation& call) {
  prepare_process();
  const serve::ServerOptions options = server_options(call.options);
  Runner runner(call.engine(), call.reporter);
  if (&call.source->family.task == &policy::kTask) return serve_policy(call, options, runner);
  const std::string name = call.options.text(kName).value_or(served_name(call.source->name));
  serve::run_openai_server(options, name, call.source->family, *call.open(), runner);
}

}  // namespace

Command serve_command() {
  return {"serve",
          "Serve a policy over openpi's websocket, or any other model over HTTP and OpenAI's API",
          run_server,
          OptionTable{kHost, kPort, kKeyFile, kKey, kNoKey, kAllowOrigin, kName} + all_engine_options(),
          {Option::Use::load, Option::Use::server}};
}

}  // namespace tachy::cli
