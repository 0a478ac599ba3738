#include "serve/openpi/service.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "io/text/printable.h"

namespace tachy::serve {
namespace {

// Clients choose some of the words, and so could otherwise fill the memory and the log.
constexpr size_t kMaxLogged = 256;

double milliseconds(Clock::duration duration) { return std::chrono::duration<double, std::milli>(duration).count(); }

void append(std::vector<std::string>& to, const std::vector<std::string>& more) {
  to.insert(to.end(), more.begin(), more.end());
}

LoadRequest read_load_request(std::string_view json) {
  const OptionTable table{Option::text("model", ""), Option::text("robot", ""), Option::text("tokenizer", ""),
                          Option::text("calibration", "")};
  const std::string packed = json_to_msgpack(json.empty() ? "{}" : json);
  const wire::Message message(packed);
  const Options given(table, message.fields(), "a load");
  LoadRequest request;
  for (const Option& option : table) {
    const std::optional<std::string> path = given.text(option);
    if (!path) continue;
    if (path->empty() || path->find('\0') != std::string::npos) {
      throw Error("'{}' is empty or holds a NUL; expected a name or a path", option.name);
    }
    request.emplace(option.name, *path);
  }
  return request;
}

}  // namespace

Service::Service(RosterOptions options, Log log)
    : batcher_(options.max_batch),
      log_(std::move(log)),
      roster_(std::move(options), [this](std::string_view kind, std::string_view message) {
        const std::scoped_lock lock(log_mutex_);
        log_(kind, message);
      }) {}

void Service::open(LoadedPolicy first) {
  roster_.open(std::move(first));
  open_ = true;
}

void Service::stop() {
  roster_.stop();
  batcher_.stop();
}

void Service::load(std::string_view json, Roster::Done done) {
  if (const std::string failure = open_ ? batcher_.trouble() : trouble(); !failure.empty())
    throw ApiError(503, failure);
  roster_.load(read_load_request(json), std::move(done));
}

void Service::begin(Exchange& exchange, std::function<void()> done) {
  const Processor& processor = exchange.policy->processor;
  Job& job = exchange.job;
  job.act = &exchange.policy->act;
  try {
    if (!exchange.refusal.empty()) throw Error("{}", exchange.refusal);
    if (exchange.is_json) exchange.bytes = exchange.packed = json_to_msgpack(exchange.bytes);
    const wire::Message& message = exchange.message.emplace(exchange.bytes);
    const Request& request = exchange.request.emplace(message.fields(), processor.spec());
    exchange.warnings = request.warnings();
    append(exchange.warnings, processor.warnings(request.observation()));
    job.observation = &request.observation();
  } catch (const std::exception& error) {
    job.status = dynamic_cast<const Error*>(&error) != nullptr ? Status::refused : Status::failed;
    job.outcome.error = error.what();
    done();
    return;
  }
  batcher_.submit(job, std::move(done));
}

Reply Service::finish(Exchange& exchange) {
  const Job& job = exchange.job;
  Reply reply;
  if (job.status == Status::answered) {
    append(exchange.warnings, exchange.policy->processor.limits_reached(job.outcome.actions, job.observation->state,
                                                                        job.observation->continuation));
    append(exchange.warnings, job.outcome.warnings());
    for (const std::string& warning : exchange.warnings) log_once("warning", warning);
    // First, so that whatever a robot has received is in the recording.
    if (exchange.policy->recorder) record(exchange);
    reply = {answer(exchange)};
  } else {
    if (job.status == Status::failed) log_once("error", job.outcome.error);
    const bool has_id = exchange.message && !exchange.message->packed_id().empty();
    const std::string prefix = has_id ? fmt::format("{} {}: ", wire::kRequestId, exchange.message->id()) : "";
    reply = {io::printable(prefix + job.outcome.error), true};
  }
  metrics_.count(job, exchange.received, Clock::now());
  return reply;
}

std::string Service::trouble() const {
  if (!open_) return "the policy is loading";
  const std::string trouble = batcher_.trouble();
  return trouble.empty() ? roster_.trouble() : trouble;
}

Page Service::health() const {
  Page page = health_page(trouble());
  // Nothing should restart a server because its recording has reached the limit.
  const std::string notice = roster_.recording_usage().value_or(RecordingUsage{}).notice;
  if (page.status == 200 && !notice.empty()) page.body += notice + "\n";
  return page;
}

std::string Service::metrics(int64_t connections) const {
  const std::optional<RecordingUsage> recorded = roster_.recording_usage();
  return metrics_.text({.healthy = trouble().empty(),
                        .recording = open_ && recorded && !recorded->has_stopped && roster_.trouble().empty(),
                        .connections = connections,
                        .waiting = batcher_.waiting(),
                        .policies = roster_.census(),
                        .recorded = recorded.value_or(RecordingUsage{})});
}

void Service::log_once(std::string_view kind, const std::string& message) {
  const std::scoped_lock lock(log_mutex_);
  // Errors are the server's own, so no number of warnings may silence them.
  if (logged_.size() >= (kind == "error" ? 2 : 1) * kMaxLogged || !logged_.insert(message).second) return;
  log_(kind, message);
  if (logged_.size() == kMaxLogged) log_("warning", "no more warnings are logged; replies still carry them");
}

void Service::record(Exchange& exchange) {
  const Job& job = exchange.job;
  Recorder& recorder = *exchange.policy->recorder;
  const auto arrival = std::chrono::system_clock::now() - (Clock::now() - exchange.received);
  try {
    recorder.write({.time_ns = std::chrono::nanoseconds(arrival.time_since_epoch()).count(),
                    .connection = exchange.connection,
                    .request_id = exchange.message->id(),
                    .observation = *job.observation,
                    .actions = job.outcome.actions,
                    .chunk = exchange.policy->processor.spec().settings.chunk,
                    .batch = job.outcome.batch,
                    .noise_rows = exchange.policy->processor.spec().settings.noise_rows});
  } catch (const std::exception& error) {
    // A full disk is no reason to stop an arm in mid-air.
    log_once("error", fmt::format("{}; the server goes on without recording", error.what()));
    exchange.warnings.push_back(recorder.trouble());
  }
}

// Clients slice every array of a reply by step, so the actions are its only array.
std::string Service::answer(const Exchange& exchange) const {
  const Job& job = exchange.job;
  const PolicySpec& spec = exchange.policy->processor.spec();
  nlohmann::ordered_json more{{"policy_timing", {{"infer_ms", milliseconds(job.finished - job.started)}}},
                              {"server_timing",
                               {{"infer_ms", milliseconds(Clock::now() - exchange.received)},
                                {"queue_ms", milliseconds(job.started - exchange.received)},
                                {"batch", job.outcome.batch}}}};
  if (exchange.previous_total) more["server_timing"]["prev_total_ms"] = milliseconds(*exchange.previous_total);
  if (roster_.can_load()) {
    more["policy"] = exchange.policy->identity;
    if (const std::string newest = roster_.newest(); newest != exchange.policy->identity) more["newer_policy"] = newest;
  }
  const Field actions = float_field("actions", {spec.settings.chunk, spec.action_width}, job.outcome.actions);
  const Encoding encoding = exchange.is_json ? Encoding::json_lists : Encoding::msgpack;
  return reply_body(encoding, *exchange.message, {&actions, 1}, exchange.warnings, std::move(more));
}

}  // namespace tachy::serve
