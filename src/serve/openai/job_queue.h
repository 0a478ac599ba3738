// The queue in front of a model that is no policy. Every method may be called from any thread.
#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <optional>

#include "serve/transport/monitoring.h"

namespace tachy::serve {

// What a job knows while it runs.
struct Turn {
  Clock::time_point received;
  std::function<bool()> is_wanted;   // Once it is not, the work should end.
  std::function<bool()> is_awaited;  // Whether other jobs wait for this turn to end.
};

// Work may throw it to end early.
struct Unwanted : std::exception {};

struct ApiJob {
  using Send = std::function<void()>;

  int64_t number = 0;  // No two are the same.
  // Runs the model, and returns what sends the answer. If it returns nothing and is still wanted, it gets another turn
  // after the jobs that wait. It refuses with an ApiError.
  std::function<Send(const Turn&)> work;
  // Is called on any thread, in place of sending the answer, and must not block.
  std::function<void(const ApiError&)> on_error;
  Clock::time_point received = Clock::now();
  std::optional<Clock::time_point> started;  // Its first turn.
};

Histogram histogram_of_waits();

// Runs one job at a time, round robin.
class JobQueue {
 public:
  static constexpr size_t kMaxWaiting = 64;

  explicit JobQueue(Log log) : log_(std::move(log)) {}

  // Throws an ApiError if the queue is full or has stopped.
  void submit(ApiJob job);
  // Takes the job off the queue, or tells it that it is not wanted.
  void abandon(int64_t number);
  // Works on this thread until `stop` has been called.
  void run();
  // Fails every job: those that wait, the one that runs, and later ones.
  void stop();
  // For a request that became no job.
  void count(Status status);

  // Whether the running job is.
  [[nodiscard]] bool is_wanted() const { return !abandoned_ && !stopping_; }
  // Why every job fails from now on, or empty.
  [[nodiscard]] std::string trouble() const;
  [[nodiscard]] std::string metrics() const;

 private:
  // Nothing only at the end.
  std::optional<ApiJob> take();
  void answer(ApiJob& job);
  // Throws Unwanted unless the job is still wanted.
  void requeue(ApiJob& job);
  [[nodiscard]] bool has_waiting() const;
  void fail(const ApiJob& job, const ApiError& error);

  const Log log_;
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<ApiJob> queue_;
  std::optional<int64_t> running_;
  std::atomic<bool> abandoned_ = false;  // Whether the running job is.
  std::atomic<bool> stopping_ = false;
  std::string device_failure_;  // Only `run` writes it.
  RequestCounts requests_;
  Histogram queued_ = histogram_of_waits();
  Histogram total_ = histogram_of_waits();
};

}  // namespace tachy::serve
