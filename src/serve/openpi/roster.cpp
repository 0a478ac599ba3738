#include "serve/openpi/roster.h"

#include <algorithm>
#include <future>

#include "serve/transport/scheduling.h"

namespace tachy::serve {

Roster::Roster(RosterOptions options, Log log) : options_(std::move(options)), log_(std::move(log)) {}

void Roster::open(LoadedPolicy first) {
  Hold policy = admit(std::move(first));
  const std::scoped_lock lock(mutex_);
  entries_.push_back({std::move(policy)});
  if (can_load()) worker_ = std::jthread([this](const std::stop_token& stop) { work(stop); });
}

Roster::Hold Roster::hold(std::string_view identity) {
  const std::scoped_lock lock(mutex_);
  const auto entry = std::find_if(entries_.begin(), entries_.end() - 1,
                                  [&](const Entry& each) { return each.policy->identity == identity; });
  entry->used = Clock::now();
  return entry->policy;
}

void Roster::load(LoadRequest request, Done done) {
  const std::scoped_lock lock(mutex_);
  if (stopping_) throw ApiError(503, kStopping);
  if (request_) throw ApiError(409, "another checkpoint is loading; try again when it has finished", "", "loading");
  if (entries_.size() >= kMaxPolicies) {
    throw ApiError(409,
                   fmt::format("{} policies are in use, which is the limit; reset or disconnect the clients of an "
                               "older one, and try again when it has been freed. /metrics counts them",
                               kMaxPolicies),
                   "", "too_many_policies");
  }
  request_ = std::move(request);
  done_ = std::move(done);
  changed_.notify_one();
}

void Roster::stop() {
  const std::scoped_lock lock(mutex_);
  stopping_ = true;
  if (done_) std::exchange(done_, nullptr)({ApiError(503, kStopping)});
}

void Roster::close() {
  stop();
  const std::scoped_lock finishing(finishing_);
  const std::scoped_lock lock(mutex_);
  for (const Entry& entry : entries_) finish_recording(*entry.policy);
  if (!incomplete_recording_.empty()) throw Error("{}", incomplete_recording_);
}

bool Roster::is_loading() const {
  const std::scoped_lock lock(mutex_);
  return request_.has_value();
}

std::string Roster::newest() const {
  const std::scoped_lock lock(mutex_);
  return entries_.back().policy->identity;
}

Roster::Census Roster::census() const {
  const std::scoped_lock lock(mutex_);
  Census census{.loads = loads_, .failed_loads = failed_loads_};
  for (const Entry& entry : entries_) census.holds.emplace_back(entry.policy->identity, entry.policy.use_count() - 1);
  return census;
}

std::optional<RecordingUsage> Roster::recording_usage() const {
  return options_.recordings ? std::optional(options_.recordings->usage()) : std::nullopt;
}

std::string Roster::trouble() const {
  const std::scoped_lock lock(mutex_);
  for (const Entry& entry : entries_) {
    std::string trouble = entry.policy->recorder ? entry.policy->recorder->trouble() : "";
    if (!trouble.empty()) return trouble;
  }
  return "";
}

// Loading and freeing take turns here, so the GPU's memory is never freed while a graph is being captured.
void Roster::work(const std::stop_token& stop) {
  while (!stop.stop_requested()) {
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, stop, options_.grace / 10, [&] { return request_.has_value(); });
    const std::optional<LoadRequest> request = request_;
    lock.unlock();
    if (request) serve_load(*request);

    const std::scoped_lock finishing(finishing_);
    if (Hold unused = take_unused()) {
      finish_recording(*unused);
      const std::string identity = unused->identity;
      unused.reset();
      log_("freed", fmt::format("policy {}", identity));
    }
  }
}

void Roster::serve_load(const LoadRequest& request) {
  LoadResult result{.previous = newest()};
  Hold next;
  try {
    next = prepare(request);
    result.identity = next->identity;
  } catch (const std::exception& error) {
    result.error.emplace(dynamic_cast<const Error*>(&error) != nullptr ? 400 : 500,
                         fmt::format("the checkpoint was not loaded: {}", error.what()), "", "load_failed");
  }
  std::unique_lock lock(mutex_);
  request_.reset();
  if (stopping_) return;
  ++(next ? loads_ : failed_loads_);
  if (next) {
    entries_.back().used = Clock::now();
    std::erase_if(entries_, [&](const Entry& entry) { return entry.policy == next; });
    entries_.push_back({std::move(next)});
  }
  std::exchange(done_, nullptr)(result);
  lock.unlock();
  result.error ? log_("error", result.error->what()) : log_("serving", fmt::format("policy {}", result.identity));
}

// A policy that is here already keeps its clients and its recording.
Roster::Hold Roster::prepare(const LoadRequest& request) {
  // The threads that a load starts inherit this one's priority, and end with it.
  LoadedPolicy loaded = std::async(std::launch::async, [&] {
                          run_in_background();
                          return options_.load(request);
                        }).get();
  Hold known = hold(loaded.identity);
  if (known->identity == loaded.identity) return known;
  check_same_robot(*known, loaded);
  return admit(std::move(loaded));
}

Roster::Hold Roster::admit(LoadedPolicy loaded) const {
  auto policy = std::make_shared<ServedPolicy>(std::move(loaded), options_.max_batch, can_load());
  if (options_.recordings) {
    policy->recorder = std::make_unique<Recorder>(options_.recordings, policy->run);
    log_("recording", policy->recorder->path().string());
  }
  return policy;
}

Roster::Hold Roster::take_unused() {
  const std::scoped_lock lock(mutex_);
  for (auto entry = entries_.begin(); entry + 1 != entries_.end(); ++entry) {
    // Only `hold` can raise the count from 1, and it takes the mutex.
    if (entry->policy.use_count() > 1) entry->used = Clock::now();
    if (Clock::now() - entry->used < options_.grace || entry->policy.use_count() > 1) continue;
    Hold unused = std::move(entry->policy);
    entries_.erase(entry);
    return unused;
  }
  return nullptr;
}

void Roster::finish_recording(const ServedPolicy& policy) try {
  if (policy.recorder) policy.recorder->finish();
} catch (const Error& error) {
  incomplete_recording_ += fmt::format("{}{}", incomplete_recording_.empty() ? "" : "; ", error.what());
}

}  // namespace tachy::serve
