#include "serve/openpi/batcher.h"

#include <algorithm>

#include "core/error.h"
#include "engine/checks.h"
#include "io/image/image.h"
#include "serve/transport/scheduling.h"

namespace tachy::serve {
namespace {

// A small message can decode to hundreds of megabytes, so the limit on connections does not bound the queue's memory.
constexpr int64_t kMaxWaitingPhotoBytes = int64_t{1} << 30;
constexpr const char* kTooManyPhotos = "too many large images are waiting; send smaller ones, or try again";

// Of its frames that are larger than any video's.
int64_t photo_bytes(const Job& job) {
  int64_t bytes = 0;
  const auto add = [&](const NamedFrames& images) {
    for (const auto& [name, frame] : images) {
      if (frame.height * frame.width > io::kMaxImagePixels) bytes += frame.height * frame.width * 3;
    }
  };
  add(job.observation->images);
  for (const Moment& moment : job.observation->history) add(moment.images);
  return bytes;
}

void fail(Job& job, const std::string& error) {
  job.status = Status::failed;
  job.outcome = {.error = error};
}

void settle(Job& job, Outcome outcome) {
  job.status = outcome.error.empty() ? Status::answered : Status::refused;
  job.outcome = std::move(outcome);
  // The policy checks this too. Here it is the last thing between a fault and an arm.
  if (!all_finite(job.outcome.actions)) {
    fail(job, "the actions hold NaN or infinity");
  }
}

}  // namespace

void Batcher::submit(Job& job, std::function<void()> done) {
  std::unique_lock lock(mutex_);
  int64_t waiting_photo_bytes = 0;
  for (const Entry& entry : queue_) waiting_photo_bytes += photo_bytes(*entry.job);
  if (stopping_ || (waiting_photo_bytes >= kMaxWaitingPhotoBytes && photo_bytes(job) > 0)) {
    fail(job, stopping_ ? kStopping : kTooManyPhotos);
    lock.unlock();
    done();
    return;
  }
  queue_.push_back({&job, std::move(done)});
  lock.unlock();
  changed_.notify_one();
}

void Batcher::run() {
  use_time_slice(kDeviceSlice);
  for (std::vector<Entry> batch = take_batch(); !batch.empty(); batch = take_batch()) {
    std::vector<Job*> jobs;
    for (const Entry& entry : batch) {
      if (entry.job->abandoned) {
        entry.job->status = Status::abandoned;
      } else {
        jobs.push_back(entry.job);
      }
    }
    if (!jobs.empty()) run_batch(jobs);
    // A callback may own its job, which should not stay alive while the next is awaited.
    for (Entry& entry : batch) std::exchange(entry.done, nullptr)();
  }
}

void Batcher::stop() {
  const std::scoped_lock lock(mutex_);
  stopping_ = true;
  changed_.notify_one();
}

int64_t Batcher::waiting() const {
  const std::scoped_lock lock(mutex_);
  return std::ssize(queue_);
}

std::string Batcher::trouble() const {
  const std::scoped_lock lock(mutex_);
  return stopping_ ? kStopping : device_failure_;
}

std::vector<Batcher::Entry> Batcher::take_batch() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return stopping_ || !queue_.empty(); });
  std::vector<Entry> batch;
  for (auto entry = queue_.begin(); entry != queue_.end() && std::ssize(batch) < max_batch_;) {
    if (batch.empty() || entry->job->act == batch.front().job->act) {
      batch.push_back(std::move(*entry));
      entry = queue_.erase(entry);
    } else {
      ++entry;
    }
  }
  return batch;
}

void Batcher::run_batch(std::span<Job* const> jobs) {
  const Clock::time_point started = Clock::now();
  // A device that has failed once may answer with what an earlier request left in its memory.
  std::string failure = device_failure_;
  std::vector<Outcome> outcomes;
  try {
    std::vector<Observation> observations;
    for (const Job* job : jobs) observations.push_back(*job->observation);
    if (failure.empty()) outcomes = (*jobs.front()->act)(observations);
  } catch (const DeviceError& error) {
    const std::scoped_lock lock(mutex_);
    failure = device_failure_ = fmt::format("{}: {}", kDeviceFailed, error.what());
  } catch (const std::exception& error) {
    failure = fmt::format("the server could not run the request: {}", error.what());
  }
  const Clock::time_point finished = Clock::now();
  for (size_t i = 0; i < jobs.size(); ++i) {
    jobs[i]->started = started;
    jobs[i]->finished = finished;
    if (failure.empty()) {
      settle(*jobs[i], std::move(outcomes[i]));
    } else {
      fail(*jobs[i], failure);
    }
  }
}

}  // namespace tachy::serve
