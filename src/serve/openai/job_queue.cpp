#include "serve/openai/job_queue.h"

#include <algorithm>

namespace tachy::serve {

Histogram histogram_of_waits() { return Histogram({0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300}); }

void JobQueue::submit(ApiJob job) {
  const std::scoped_lock lock(mutex_);
  if (stopping_) throw ApiError(503, kStopping);
  if (queue_.size() >= kMaxWaiting) {
    throw ApiError(503, fmt::format("{} requests are waiting already; try again later", kMaxWaiting), "", "queue_full");
  }
  queue_.push_back(std::move(job));
  changed_.notify_one();
}

void JobQueue::abandon(int64_t number) {
  const std::scoped_lock lock(mutex_);
  if (running_ == number) abandoned_ = true;
  if (std::erase_if(queue_, [&](const ApiJob& job) { return job.number == number; }) > 0) {
    requests_.add(Status::abandoned);
  }
}

void JobQueue::run() {
  while (std::optional<ApiJob> job = take()) answer(*job);
}

void JobQueue::stop() {
  std::unique_lock lock(mutex_);
  stopping_ = true;
  const std::deque<ApiJob> waiting = std::exchange(queue_, {});
  lock.unlock();
  changed_.notify_one();
  for (const ApiJob& job : waiting) fail(job, {503, kStopping});
}

void JobQueue::count(Status status) {
  const std::scoped_lock lock(mutex_);
  requests_.add(status);
}

std::string JobQueue::trouble() const {
  const std::scoped_lock lock(mutex_);
  return stopping_ ? kStopping : device_failure_;
}

std::string JobQueue::metrics() const {
  const std::scoped_lock lock(mutex_);
  return gauge("tachy_queued_requests", std::ssize(queue_), "Requests that wait for the device.") + requests_.text() +
         queued_.text("tachy_queue_seconds", "From an answered request's arrival to its first turn.") +
         total_.text("tachy_request_seconds", "From an answered request's arrival to the end of the model's work.");
}

std::optional<ApiJob> JobQueue::take() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return stopping_ || !queue_.empty(); });
  if (stopping_) return std::nullopt;
  ApiJob job = std::move(queue_.front());
  queue_.pop_front();
  running_ = job.number;
  abandoned_ = false;
  return job;
}

void JobQueue::answer(ApiJob& job) {
  // A device that has failed once may answer with what an earlier request left in its memory.
  if (!device_failure_.empty()) return fail(job, {503, device_failure_});

  const Clock::time_point started = job.started.value_or(Clock::now());
  job.started = started;
  try {
    const ApiJob::Send send =
        job.work({job.received, [this] { return is_wanted(); }, [this] { return has_waiting(); }});
    if (!send) return requeue(job);
    if (abandoned_) return count(Status::abandoned);
    std::unique_lock lock(mutex_);
    requests_.add(Status::answered);
    queued_.add(started - job.received);
    total_.add(Clock::now() - job.received);
    lock.unlock();
    send();
  } catch (const Unwanted&) {
    stopping_ ? fail(job, {503, kStopping}) : count(Status::abandoned);
  } catch (const ApiError& error) {
    fail(job, error);
  } catch (const DeviceError& error) {
    std::unique_lock lock(mutex_);
    device_failure_ = fmt::format("{}: {}", kDeviceFailed, error.what());
    lock.unlock();
    log_("error", device_failure_);
    fail(job, {503, device_failure_});
  } catch (const std::exception& error) {
    const std::string failure = fmt::format("the server could not run the request: {}", error.what());
    log_("error", failure);
    fail(job, {500, failure});
  }
}

void JobQueue::requeue(ApiJob& job) {
  const std::scoped_lock lock(mutex_);
  if (!is_wanted()) throw Unwanted();
  queue_.push_back(std::move(job));
}

bool JobQueue::has_waiting() const {
  const std::scoped_lock lock(mutex_);
  return !queue_.empty();
}

void JobQueue::fail(const ApiJob& job, const ApiError& error) {
  count(error.outcome());
  job.on_error(error);
}

}  // namespace tachy::serve
