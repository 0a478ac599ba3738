#include <malloc.h>

#include <csignal>
#include <cstdlib>
#include <cstring>
#include <fstream>

#include "backends/cpu/threads.h"
#include "backends/cuda/tuning/first_load.h"
#include "cli/commands/commands.h"
#include "cli/recorded_run.h"
#include "io/text/spaces.h"
#include "registry/registry.h"
#include "serve/groot/server.h"
#include "serve/openai/server.h"
#include "serve/openpi/server.h"
#include "tasks/policy/metadata.h"
#include "tasks/policy/policy.h"

namespace tachy::cli {
namespace {

constexpr auto kHost = Option::text("host", "Listen here; 0.0.0.0 lets other machines in (default: 127.0.0.1)");
constexpr auto kPort = Option::integer("port", "0 takes a free one (default: 8000)", 0, 65535);
constexpr auto kGrootPort =
    Option::integer("groot_port", "Also serve a policy over GR00T's ZeroMQ protocol, whose clients use 5555", 0, 65535)
        .excluding("admin_key_file");
constexpr auto kKeyFile = Option::path(
    "api_key_file", "Refuse clients without the key that this holds (default: $TACHY_API_KEY is the key)", "FILE");
constexpr auto kKey = Option::text("api_key", "The key itself, which other users can see while the program starts")
                          .excluding("api_key_file");
constexpr auto kNoKey = Option::flag("no_api_key", "Answer anyone who can reach the port, whatever the --host")
                            .excluding("api_key_file,api_key");
constexpr auto kAdminKeyFile =
    Option::path("admin_key_file", "Let a request with the key that this holds load another checkpoint", "FILE");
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
  if (const auto file = given.text(kAdminKeyFile)) options.admin_key = read_key(*file);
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

int64_t max_batch_of(const Invocation& call) { return call.options.integer(policy::kMaxBatchOption).value_or(8); }

// It finds the faults that can be found without the weights.
std::unique_ptr<PolicyModel> open_policy(const Invocation& call) {
  auto model = call.source->open_as<PolicyModel>(call.options);
  call.reporter.log_all("warning", model->processor().spec().warnings);
  call.reporter.log("using", summary_of(model->spec()));
  return model;
}

// A policy, and all that must outlive it.
struct RunningPolicy {
  RunningPolicy(std::unique_ptr<PolicyModel> opened, EngineOptions engine, const Invocation& call)
      : model(std::move(opened)),
        runner(std::move(engine), call.reporter),
        policy(*model, runner, {.max_batch = max_batch_of(call), .with_identity = true}) {}

  std::unique_ptr<PolicyModel> model;
  Runner runner;
  Policy policy;
};

serve::LoadedPolicy load_policy(std::unique_ptr<PolicyModel> model, EngineOptions engine, const Invocation& call) {
  const auto running = std::make_shared<RunningPolicy>(std::move(model), std::move(engine), call);
  running->policy.warm_up();
  const Processor& processor = running->model->processor();
  return {call.source->family, processor, running->policy.identity(),
          [running](std::span<const Observation> batch) { return running->policy.act_together(batch); },
          describe_run(call.source->name, processor.spec(), call.options, running->runner, max_batch_of(call),
                       running->policy.identity())};
}

serve::LoadedPolicy load_another(const Invocation& first, const serve::LoadRequest& request) {
  const std::string name = request.contains("model") ? request.at("model") : first.source->name;
  first.reporter.log("loading", name);
  Invocation call{find_source(name, &policy::kTask), first.options, first.reporter};
  // Training may move a link such as checkpoints/last while the files are being read.
  call.source->path = std::filesystem::canonical(call.source->path);
  for (const Option& option : OptionTable{policy::kRobot, policy::kTokenizer} + kCalibrationOptions) {
    const auto given = request.find(std::string(option.name));
    if (given != request.end()) call.options.parse(option, given->second, option.name);
  }
  return load_policy(open_policy(call), call.engine(), call);
}

// A load cannot be interrupted, and leaves nothing to save.
[[noreturn]] void end_without_waiting(serve::Service& service, const Log& log) try {
  service.close();
  std::_Exit(0);
} catch (const std::exception& error) {
  log("error", error.what());
  std::_Exit(1);
}

void serve_policy(const Invocation& call, serve::ServerOptions listening) {
  if (call.options.has(kName)) throw Error("--name does not apply to {}, which is a robot policy", call.source->name);
  const Log& log = call.reporter.log;
  EngineOptions engine = call.engine();
  std::unique_ptr<PolicyModel> model = open_policy(call);
  serve::RosterOptions roster{.max_batch = max_batch_of(call)};
  if (const auto folder = call.options.text(policy::kRecord)) {
    roster.recordings = std::make_shared<RecordingFolder>(*folder, recording_limit(call.options), log);
  }
  if (listening.admin_key) roster.load = std::bind_front(load_another, call);
  // It listens before the weights load, so that an early client waits instead of being refused.
  serve::Service service(roster, log);
  listening.on_signal = [&service, &log] { service.is_open() ? service.stop() : end_without_waiting(service, log); };
  std::optional<serve::Server> server(std::in_place, service, listening);
  log("listening", server->url());
  std::optional<serve::groot::Server> groot;
  if (const auto port = call.options.integer(kGrootPort)) {
    listening.port = *port;
    log("listening", groot.emplace(service, listening).url());
  }

  serve::LoadedPolicy loaded = load_policy(std::move(model), std::move(engine), call);
  const std::string ready = fmt::format("{} on {}", loaded.run.precision, loaded.run.device);
  cuda::allow_kernel_checks(false);
  cpu::stop_spinning();
  service.open(std::move(loaded));
  server->greet();
  if (groot) groot->greet();
  log("ready", ready);

  service.run();
  server.reset();  // The last replies, and so the last records, are written meanwhile.
  groot.reset();
  if (service.roster().is_loading()) end_without_waiting(service, log);
  service.close();
}

void run_server(const Invocation& call) {
  prepare_process();
  const serve::ServerOptions options = server_options(call.options);
  if (&call.source->family.task == &policy::kTask) return serve_policy(call, options);
  for (const Option& option : {kAdminKeyFile, kGrootPort}) {
    if (!call.options.has(option)) continue;
    throw Error("{} applies only to a robot policy, and {} is none", option.spellings().front(), call.source->name);
  }
  Runner runner(call.engine(), call.reporter);
  const std::string name = call.options.text(kName).value_or(served_name(call.source->name));
  serve::run_openai_server(options, name, call.source->family, *call.open(), runner);
}

}  // namespace

Command serve_command() {
  return {"serve",
          "Serve a policy over openpi's websocket, or any other model over HTTP and OpenAI's API",
          run_server,
          OptionTable{kHost, kPort, kGrootPort, kKeyFile, kKey, kNoKey, kAdminKeyFile, kAllowOrigin, kName} +
              recording_limit_options() + all_engine_options(),
          {Option::Use::load, Option::Use::server}};
}

}  // namespace tachy::cli
