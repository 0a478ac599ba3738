// What the server counts, in Prometheus's text format. Every method may be called from any thread.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "serve/batcher.h"

namespace tachy::serve {

// What is true at the moment, and kept elsewhere.
struct Gauges {
  bool healthy = false;
  bool recording = false;
  int64_t connections = 0;
  int64_t waiting = 0;
};

class Metrics {
 public:
  // Of a job that is done, whose message arrived at `received` and whose reply was ready at `replied`.
  void count(const Job& job, Clock::time_point received, Clock::time_point replied);

  [[nodiscard]] std::string text(const Gauges& gauges) const;

 private:
  class Histogram {
   public:
    explicit Histogram(std::vector<double> bounds) : bounds_(std::move(bounds)), counts_(bounds_.size() + 1) {}

    void add(double value);
    [[nodiscard]] std::string text(std::string_view name, std::string_view help) const;

   private:
    std::vector<double> bounds_;
    std::vector<int64_t> counts_;  // The last is of the values above every bound.
    double sum_ = 0;
  };

  static Histogram of_seconds();

  mutable std::mutex mutex_;
  std::array<int64_t, 4> requests_{};  // By `Job::Status`.
  int64_t saturated_ = 0;
  std::map<std::string, int64_t> saturated_by_matmul_;
  Histogram total_ = of_seconds();
  Histogram queued_ = of_seconds();
  Histogram inference_ = of_seconds();
  Histogram batch_{{1, 2, 4, 8, 16, 32, 64}};
};

}  // namespace tachy::serve
