#include "serve/openpi/metrics.h"

#include <fmt/core.h>

namespace tachy::serve {

Histogram Metrics::of_seconds() {
  return Histogram({0.001, 0.002, 0.005, 0.0075, 0.01, 0.015, 0.02, 0.03, 0.05, 0.1, 0.25, 1, 5, 30});
}

void Metrics::count(const Job& job, Clock::time_point received, Clock::time_point replied) {
  const std::scoped_lock lock(mutex_);
  requests_.add(job.status);
  saturated_ += job.outcome.saturated.empty() ? 0 : 1;
  for (const std::string& matmul : job.outcome.saturated) ++saturated_by_matmul_[matmul];
  if (job.status != Status::answered) return;
  total_.add(replied - received);
  queued_.add(job.started - received);
  inference_.add(job.finished - job.started);
  batch_.add(static_cast<double>(job.outcome.batch));
}

std::string Metrics::text(const Gauges& gauges) const {
  std::string text = gauge("tachy_healthy", gauges.healthy, "1 while /healthz answers 200.") +
                     gauge("tachy_recording", gauges.recording, "1 while answers are being recorded.") +
                     gauge("tachy_connections", gauges.connections, "Open websockets, and requests to /v1/run.") +
                     gauge("tachy_queued_requests", gauges.waiting, "Requests that wait for the device.");
  text += gauge("tachy_recording_bytes", gauges.recorded.bytes,
                "The size of the files that this server has recorded and kept.") +
          gauge("tachy_recording_limit_bytes", gauges.recorded.limit, "Their limit, or 0 without one.") +
          counter("tachy_recording_missing_total", gauges.recorded.missing,
                  "Answers that the limit has kept out or deleted.");
  const auto& [holds, loads, failed_loads] = gauges.policies;
  text += heading("tachy_policy_clients", "gauge", "The connections that use each loaded policy.");
  for (const auto& [identity, count] : holds) {
    text += fmt::format("tachy_policy_clients{{identity=\"{}\",newest=\"{}\"}} {}\n", identity,
                        identity == holds.back().first, count);
  }
  text += counter("tachy_loads_total", loads, "Checkpoints that /v1/load has loaded.") +
          counter("tachy_failed_loads_total", failed_loads, "Checkpoints that it could not load.");
  const std::scoped_lock lock(mutex_);
  text += requests_.text() +
          counter("tachy_saturated_requests_total", saturated_, "Requests for which a static scale was too small.") +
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
