// The queue in front of the device.
#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <span>
#include <vector>

#include "serve/transport/common.h"
#include "tasks/policy/policy.h"

namespace tachy::serve {

// As `Policy::act_together`.
using Act = std::function<std::vector<Outcome>(std::span<const Observation>)>;

struct Job {
  const Act* act = nullptr;  // Its policy's.
  const Observation* observation = nullptr;
  std::atomic<bool> abandoned = false;  // Set it if nobody waits any more; a job that has not started is then skipped.

  // Valid once it is done. `outcome` has finite actions if it was answered, and otherwise an error.
  Status status = Status::refused;
  Outcome outcome;
  Clock::time_point started;
  Clock::time_point finished;
};

// Runs jobs in order of arrival. Those that wait together for the same policy run together; none ever waits for
// company.
class Batcher {
 public:
  explicit Batcher(int64_t max_batch) : max_batch_(max_batch) {}

  // Calls `done` exactly once, on any thread. The job must live until then.
  void submit(Job& job, std::function<void()> done);
  // Works on this thread until `stop` has been called and the queue is empty.
  void run();
  // Later jobs fail at once.
  void stop();

  [[nodiscard]] int64_t waiting() const;
  // Why every job fails from now on, or empty.
  [[nodiscard]] std::string trouble() const;

 private:
  struct Entry {
    Job* job;
    std::function<void()> done;
  };

  // Empty only at the end.
  std::vector<Entry> take_batch();
  void run_batch(std::span<Job* const> jobs);

  const int64_t max_batch_;
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Entry> queue_;
  bool stopping_ = false;
  std::string device_failure_;  // Only `run` writes it.
};

}  // namespace tachy::serve
