// What the server of a policy counts. Every method may be called from any thread.
#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <string>

#include "serve/openpi/roster.h"
#include "serve/transport/monitoring.h"

namespace tachy::serve {

// What is true at the moment, and kept elsewhere.
struct Gauges {
  bool healthy = false;
  bool recording = false;
  int64_t connections = 0;
  int64_t waiting = 0;
  Roster::Census policies;
  RecordingUsage recorded;
};

class Metrics {
 public:
  // Of a job that is done, whose message arrived at `received` and whose reply was ready at `replied`.
  void count(const Job& job, Clock::time_point received, Clock::time_point replied);

  [[nodiscard]] std::string text(const Gauges& gauges) const;

 private:
  static Histogram of_seconds();

  mutable std::mutex mutex_;
  RequestCounts requests_;
  int64_t saturated_ = 0;
  std::map<std::string, int64_t> saturated_by_matmul_;
  Histogram total_ = of_seconds();
  Histogram queued_ = of_seconds();
  Histogram inference_ = of_seconds();
  Histogram batch_{{1, 2, 4, 8, 16, 32, 64}};
};

}  // namespace tachy::serve
