#include "serve/chat_metrics.h"

namespace tachy::serve {

Histogram ChatMetrics::of_seconds() {
  return Histogram({0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300});
}

void ChatMetrics::count(Status status) {
  const std::scoped_lock lock(mutex_);
  requests_.add(status);
}

void ChatMetrics::count(Status status, const tachy::Reply& reply, const ChatTimes& times) {
  const std::scoped_lock lock(mutex_);
  requests_.add(status);
  prompt_tokens_ += reply.prompt_tokens;
  cached_tokens_ += reply.reused_tokens;
  completion_tokens_ += reply.reply_tokens;
  if (status != Status::answered) return;
  queued_.add(times.started);
  first_text_.add(times.first_text);
  total_.add(times.finished);
}

std::string ChatMetrics::text(bool healthy, int64_t waiting) const {
  const std::scoped_lock lock(mutex_);
  return gauge("tachy_healthy", healthy, "1 while /healthz answers 200.") +
         gauge("tachy_queued_requests", waiting, "Requests that wait for the device.") + requests_.text() +
         counter("tachy_prompt_tokens_total", prompt_tokens_, "Tokens of prompts, cached ones included.") +
         counter("tachy_cached_tokens_total", cached_tokens_, "Tokens of prompts that were still in the cache.") +
         counter("tachy_completion_tokens_total", completion_tokens_, "Tokens generated.") +
         queued_.text("tachy_queue_seconds", "From an answered request's arrival to its turn.") +
         first_text_.text("tachy_first_text_seconds", "From an answered request's arrival to its first text.") +
         total_.text("tachy_request_seconds", "From an answered request's arrival to its last token.");
}

}  // namespace tachy::serve
