// What the server of a language model counts. Every method may be called from any thread.
#pragma once

#include <cstdint>
#include <mutex>
#include <string>

#include "chat/chat.h"
#include "serve/monitoring.h"

namespace tachy::serve {

// Each from the moment that a request joined the queue.
struct ChatTimes {
  Clock::duration started;
  Clock::duration first_text;  // Of a reply without text, its end.
  Clock::duration finished;
};

class ChatMetrics {
 public:
  // Of a request that has no reply.
  void count(Status status);
  // Of one that has, whole or cut short.
  void count(Status status, const tachy::Reply& reply, const ChatTimes& times);

  [[nodiscard]] std::string text(bool healthy, int64_t waiting) const;

 private:
  static Histogram of_seconds();

  mutable std::mutex mutex_;
  RequestCounts requests_;
  int64_t prompt_tokens_ = 0;
  int64_t cached_tokens_ = 0;
  int64_t completion_tokens_ = 0;
  Histogram queued_ = of_seconds();
  Histogram first_text_ = of_seconds();
  Histogram total_ = of_seconds();
};

}  // namespace tachy::serve
