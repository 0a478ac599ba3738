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

#include "engine/model.h"
#include "serve/openpi/batcher.h"
#include "serve/openpi/metrics.h"
#include "serve/transport/bodies.h"
#include "tasks/policy/recording/recorder.h"
#include "tasks/policy/request.h"

namespace tachy::serve {

// One request, from its arrival to its reply.
struct Exchange {
  // The transport fills these in.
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
  Service(Processor processor, int64_t max_batch, Log log);

  // Comes before any exchange. Without a recorder nothing is recorded. `identity` tells clients which policy it is.
  void open(std::unique_ptr<Recorder> recorder, const Family& family, const std::string& identity);
  // Works on this thread until `stop` has been called and every exchange that was begun is done.
  void run(const Act& act) { batcher_.run(act); }
  void stop() { batcher_.stop(); }
  // Comes after the last exchange. Throws if the recording lacks an answer.
  void close();

  // A request has begun to arrive.
  void expect() { batcher_.expect(); }
  // Reads the request and queues it. Calls `done` once, on any thread; after that, `finish` gives the reply.
  void begin(Exchange& exchange, std::function<void()> done);
  Reply finish(Exchange& exchange);

  [[nodiscard]] bool is_open() const { return open_; }
  [[nodiscard]] bool is_idle() const { return batcher_.waiting() == 0; }
  // Why requests cannot be answered now, or are not recorded; or empty.
  [[nodiscard]] std::string trouble() const;
  // The first message of a connection, once it is open.
  [[nodiscard]] const std::string& metadata() const { return metadata_; }
  [[nodiscard]] const std::string& description() const { return description_; }
  [[nodiscard]] std::string metrics(int64_t connections) const;

  // Logs each message only the first time.
  void log_once(std::string_view kind, const std::string& message);

 private:
  void record(Exchange& exchange);
  [[nodiscard]] std::string answer(const Exchange& exchange) const;

  const Processor processor_;
  const int64_t max_batch_;
  std::string metadata_;
  std::string description_;
  Batcher batcher_;
  Metrics metrics_;
  std::unique_ptr<Recorder> recorder_;
  std::atomic<bool> open_ = false;

  std::mutex log_mutex_;
  Log log_;
  std::set<std::string> logged_;
};

}  // namespace tachy::serve
