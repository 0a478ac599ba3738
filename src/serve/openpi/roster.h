// The policies that a server holds: the newest, and older ones that clients are still using. A thread of its own loads
// and frees them, so that no request waits for either. Every method may be called from any thread.
#pragma once

#include <condition_variable>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "serve/openpi/served_policy.h"

namespace tachy::serve {

// What differs from the command line: "model", or a flag's name.
using LoadRequest = std::map<std::string, std::string>;

struct RosterOptions {
  int64_t max_batch = 1;
  std::shared_ptr<RecordingFolder> recordings;           // Null if nothing is recorded.
  std::function<LoadedPolicy(const LoadRequest&)> load;  // Empty if the first policy is the only one.
  // How long an older policy outlives its last client, which may have lost its connection or speak plain HTTP.
  Clock::duration grace = std::chrono::seconds(10);
};

struct LoadResult {
  std::optional<ApiError> error;
  std::string identity;  // Of the newest policy,
  std::string previous;  // and of the one that was the newest before. They may be the same.
};

class Roster {
 public:
  static constexpr size_t kMaxPolicies = 3;  // With the one that is loading.

  // A policy stays loaded while anybody holds one of these.
  using Hold = std::shared_ptr<const ServedPolicy>;
  using Done = std::function<void(const LoadResult&)>;

  struct Census {
    std::vector<std::pair<std::string, int64_t>> holds;  // By identity. The newest is the last.
    int64_t loads = 0;
    int64_t failed_loads = 0;
  };

  Roster(RosterOptions options, Log log);

  // Comes before any hold or load.
  void open(LoadedPolicy first);
  // The policy with that identity if it is here, and otherwise the newest.
  Hold hold(std::string_view identity = {});
  // Throws an ApiError, or else calls `done` once, on any thread. It must not call the roster.
  void load(LoadRequest request, Done done);
  // Gives up a load that is under way, and refuses later ones.
  void stop();
  // Throws if a recording lacks an answer.
  void close();

  [[nodiscard]] bool can_load() const { return options_.load != nullptr; }
  // A load cannot be interrupted, so the destructor waits for one that has been given up.
  [[nodiscard]] bool is_loading() const;
  [[nodiscard]] std::string newest() const;
  [[nodiscard]] Census census() const;
  [[nodiscard]] std::optional<RecordingUsage> recording_usage() const;
  // Why a recording has stopped, or empty.
  [[nodiscard]] std::string trouble() const;

 private:
  struct Entry {
    Hold policy;
    Clock::time_point used = Clock::now();
  };

  void work(const std::stop_token& stop);
  void serve_load(const LoadRequest& request);
  [[nodiscard]] Hold prepare(const LoadRequest& request);
  [[nodiscard]] Hold admit(LoadedPolicy loaded) const;
  [[nodiscard]] Hold take_unused();
  void finish_recording(const ServedPolicy& policy);

  const RosterOptions options_;
  const Log log_;

  mutable std::mutex mutex_;
  std::condition_variable_any changed_;
  std::vector<Entry> entries_;          // The newest is the last.
  std::optional<LoadRequest> request_;  // Until its load has ended.
  Done done_;                           // Until it has been called.
  bool stopping_ = false;
  int64_t loads_ = 0;
  int64_t failed_loads_ = 0;

  std::mutex finishing_;  // Held while a recording is finished. It comes before `mutex_`.
  std::string incomplete_recording_;

  std::jthread worker_;
};

}  // namespace tachy::serve
