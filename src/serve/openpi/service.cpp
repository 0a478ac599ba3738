#include "serve/openpi/service.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "io/text/printable.h"
#include "tasks/policy/metadata.h"

namespace tachy::serve {
namespace {

constexpr int kProtocol = 1;
// Clients choose some of the words, and so could otherwise fill the memory and the log.
constexpr size_t kMaxLogged = 256;

double milliseconds(Clock::duration duration) { return std::chrono::duration<double, std::milli>(duration).count(); }

void append(std::vector<std::string>& to, const std::vector<std::string>& more) {
  to.insert(to.end(), more.begin(), more.end());
}

}  // namespace

Service::Service(Processor processor, int64_t max_batch, Log log)
    : processor_(std::move(processor)), max_batch_(max_batch), batcher_(max_batch), log_(std::move(log)) {
  for (const std::string& warning : processor_.spec().warnings) log_once("warning", warning);
}

void Service::open(std::unique_ptr<Recorder> recorder, const Family& family, const std::string& identity) {
  auto metadata = nlohmann::ordered_json::parse(describe_policy(processor_.spec(), identity));
  metadata["tachy"].update({{"protocol", kProtocol},
                            {"version", TACHY_VERSION},
                            {"max_batch", max_batch_},
                            {"max_message_bytes", kMaxMessageBytes}});
  nlohmann::ordered_json::to_msgpack(metadata, metadata_);
  description_ = family.description(metadata.dump());
  recorder_ = std::move(recorder);
  open_ = true;
}

void Service::close() {
  if (recorder_) recorder_->finish();
}

void Service::begin(Exchange& exchange, std::function<void()> done) {
  Job& job = exchange.job;
  try {
    if (!exchange.refusal.empty()) throw Error("{}", exchange.refusal);
    if (exchange.is_json) exchange.bytes = exchange.packed = json_to_msgpack(exchange.bytes);
    const wire::Message& message = exchange.message.emplace(exchange.bytes);
    const Request& request = exchange.request.emplace(message.fields(), processor_.spec());
    exchange.warnings = request.warnings();
    append(exchange.warnings, processor_.warnings(request.observation()));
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
    append(exchange.warnings,
           processor_.limits_reached(job.outcome.actions, job.observation->state, job.observation->continuation));
    append(exchange.warnings, job.outcome.warnings());
    for (const std::string& warning : exchange.warnings) log_once("warning", warning);
    // First, so that whatever a robot has received is in the recording.
    if (recorder_) record(exchange);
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
  return trouble.empty() && recorder_ ? recorder_->trouble() : trouble;
}

std::string Service::metrics(int64_t connections) const {
  return metrics_.text({.healthy = trouble().empty(),
                        .recording = open_ && recorder_ && recorder_->trouble().empty(),
                        .connections = connections,
                        .waiting = batcher_.waiting()});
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
  const auto arrival = std::chrono::system_clock::now() - (Clock::now() - exchange.received);
  try {
    recorder_->write({.time_ns = std::chrono::nanoseconds(arrival.time_since_epoch()).count(),
                      .connection = exchange.connection,
                      .request_id = exchange.message->id(),
                      .observation = *job.observation,
                      .actions = job.outcome.actions,
                      .chunk = processor_.spec().settings.chunk,
                      .batch = job.outcome.batch});
  } catch (const std::exception& error) {
    // A full disk is no reason to stop an arm in mid-air.
    log_once("error", fmt::format("{}; the server goes on without recording", error.what()));
    exchange.warnings.push_back(recorder_->trouble());
  }
}

// Clients slice every array of a reply by step, so the actions are its only array.
std::string Service::answer(const Exchange& exchange) const {
  const Job& job = exchange.job;
  const PolicySpec& spec = processor_.spec();
  nlohmann::ordered_json timing{{"policy_timing", {{"infer_ms", milliseconds(job.finished - job.started)}}},
                                {"server_timing",
                                 {{"infer_ms", milliseconds(Clock::now() - exchange.received)},
                                  {"queue_ms", milliseconds(job.started - exchange.received)},
                                  {"batch", job.outcome.batch}}}};
  if (exchange.previous_total) timing["server_timing"]["prev_total_ms"] = milliseconds(*exchange.previous_total);
  const Field actions = float_field("actions", {spec.settings.chunk, spec.action_width}, job.outcome.actions);
  return reply_body(exchange.is_json, *exchange.message, {&actions, 1}, exchange.warnings, std::move(timing));
}

}  // namespace tachy::serve
