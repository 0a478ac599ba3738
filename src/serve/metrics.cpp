#include "serve/metrics.h"

#include <fmt/core.h>

#include <algorithm>

namespace tachy::serve {
namespace {

std::string heading(std::string_view name, std::string_view type, std::string_view help) {
  return fmt::format("# HELP {0} {1}\n# TYPE {0} {2}\n", name, help, type);
}

std::string gauge(std::string_view name, int64_t value, std::string_view help) {
  return fmt::format("{}{} {}\n", heading(name, "gauge", help), name, value);
}

double seconds(Clock::duration duration) { return std::chrono::duration<double>(duration).count(); }

}  // namespace

void Metrics::Histogram::add(double value) {
  ++counts_[std::ranges::lower_bound(bounds_, value) - bounds_.begin()];
  sum_ += value;
}

std::string Metrics::Histogram::text(std::string_view name, std::string_view help) const {
  std::string text = heading(name, "histogram", help);
  int64_t count = 0;
  for (size_t i = 0; i < counts_.size(); ++i) {
    count += counts_[i];
    const std::string bound = i < bounds_.size() ? fmt::format("{}", bounds_[i]) : "+Inf";
    text += fmt::format("{}_bucket{{le=\"{}\"}} {}\n", name, bound, count);
  }
  return text + fmt::format("{0}_sum {1}\n{0}_count {2}\n", name, sum_, count);
}

Metrics::Histogram Metrics::of_seconds() {
  return Histogram({0.001, 0.002, 0.005, 0.0075, 0.01, 0.015, 0.02, 0.03, 0.05, 0.1, 0.25, 1, 5, 30});
}

void Metrics::count(const Job& job, Clock::time_point received, Clock::time_point replied) {
  const std::scoped_lock lock(mutex_);
  ++requests_[static_cast<size_t>(job.status)];
  if (job.status != Job::Status::answered) return;
  total_.add(seconds(replied - received));
  queued_.add(seconds(job.started - received));
  inference_.add(seconds(job.finished - job.started));
  batch_.add(static_cast<double>(job.outcome.batch));
  saturated_ += job.outcome.saturated.empty() ? 0 : 1;
  for (const std::string& matmul : job.outcome.saturated) ++saturated_by_matmul_[matmul];
}

std::string Metrics::text(const Gauges& gauges) const {
  std::string text = gauge("tachy_healthy", gauges.healthy, "1 while /healthz answers 200.") +
                     gauge("tachy_recording", gauges.recording, "1 while answers are being recorded.") +
                     gauge("tachy_connections", gauges.connections, "Open websockets.") +
                     gauge("tachy_queued_requests", gauges.waiting, "Requests that wait for the device.") +
                     heading("tachy_requests_total", "counter", "Requests, by how they ended.");
  constexpr std::array kStatuses{"answered", "refused", "failed", "abandoned"};
  const std::scoped_lock lock(mutex_);
  for (size_t i = 0; i < requests_.size(); ++i) {
    text += fmt::format("tachy_requests_total{{status=\"{}\"}} {}\n", kStatuses[i], requests_[i]);
  }
  text += heading("tachy_saturated_requests_total", "counter", "Answers for which a static scale was too small.") +
          fmt::format("tachy_saturated_requests_total {}\n", saturated_) +
          heading("tachy_saturations_total", "counter", "The same, for each matmul at which it has happened.");
  for (const auto& [matmul, count] : saturated_by_matmul_) {
    text += fmt::format("tachy_saturations_total{{matmul=\"{}\"}} {}\n", matmul, count);
  }
  return text + total_.text("tachy_request_seconds", "From an answered request's last byte to its reply.") +
         queued_.text("tachy_queue_seconds", "From an answered request's last byte to the start of its batch.") +
         inference_.text("tachy_inference_seconds", "The time that an answered request's batch took.") +
         batch_.text("tachy_batch_size", "How many requests ran together with an answered one, itself included.");
}

}  // namespace tachy::serve
