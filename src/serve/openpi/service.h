// What the server says, apart from how it travels. Every method may be called from any thread.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "serve/openpi/batcher.h"
#include "serve/openpi/metrics.h"
#include "serve/openpi/roster.h"
#include "serve/transport/bodies.h"
#include "tasks/policy/request.h"

namespace tachy::serve {

// One request, from its arrival to its reply.
struct Exchange {
  // The transport fills these in.
  const ServedPolicy* policy = nullptr;  // The transport holds it until the reply.
  std::string_view bytes;
  bool is_json = false;  // Then so is the reply.
  std::string refusal;   // If the transport has found fault already.
  int64_t connection = 0;
  Clock::time_point received;
  std::optional<Clock::duration> previous_total;  // What this connection's last answer took, sending included.

  std::string packed;  // JSON, as msgpack.
  std::optional<wire::Message> message;
  std::optional<Request> request;
  std::vector<std::string> warnings;
  Job job;
};

struct Reply {
  std::string bytes;
  bool is_error = false;  // Then it is text; otherwise as the request was.
};

class Service {
 public:
  // Calls of `log` never overlap.
  Service(RosterOptions options, Log log);

  // Comes before any exchange.
  void open(LoadedPolicy first);
  // Works on this thread until `stop` has been called and every exchange that was begun is done.
  void run() { batcher_.run(); }
  void stop();
  // Comes after the last exchange. Throws if a recording lacks an answer.
  void close() { roster_.close(); }

  // As the roster's, with a request in JSON.
  void load(std::string_view json, Roster::Done done);
  [[nodiscard]] Roster& roster() { return roster_; }

  // Reads the request and queues it. Calls `done` once, on any thread; after that, `finish` gives the reply.
  void begin(Exchange& exchange, std::function<void()> done);
  Reply finish(Exchange& exchange);

  [[nodiscard]] bool is_open() const { return open_; }
  [[nodiscard]] bool is_idle() const { return batcher_.waiting() == 0; }
  // Why requests cannot be answered now, or are not recorded; or empty.
  [[nodiscard]] std::string trouble() const;
  [[nodiscard]] Page health() const;
  [[nodiscard]] std::string metrics(int64_t connections) const;

  // Logs each message only the first time.
  void log_once(std::string_view kind, const std::string& message);

 private:
  void record(Exchange& exchange);
  [[nodiscard]] std::string answer(const Exchange& exchange) const;

  Batcher batcher_;
  Metrics metrics_;
  std::atomic<bool> open_ = false;

  std::mutex log_mutex_;
  Log log_;
  std::set<std::string> logged_;

  Roster roster_;  // Its thread logs, so it ends first.
};

}  // namespace tachy::serve
