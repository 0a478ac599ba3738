// What the server does with a language model, and what it counts meanwhile.
#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "serve/openai/job_queue.h"
#include "tasks/chat/generation.h"

namespace tachy::serve {

// A request, and how far its reply has come in the turns that it has had.
struct ChatJob {
  ChatRequest request;
  // Is called first once the model has accepted the request, and then whenever the reply has grown.
  std::function<void(const ReplyPiece&)> on_piece;

  std::unique_ptr<Generation> generation;
  bool accepted = false;
  std::optional<Clock::time_point> first_text;
  tachy::Reply counted;  // The tokens that the metrics hold.
};

class ChatWork {
 public:
  // Gives nothing if the reply is no longer wanted, or has yielded to a job that waits.
  std::optional<tachy::Reply> take_turn(Chat& chat, ChatJob& job, const Turn& turn);

  // Any thread may call it at any time.
  [[nodiscard]] std::string metrics() const;

 private:
  mutable std::mutex mutex_;
  int64_t prompt_tokens_ = 0;
  int64_t cached_tokens_ = 0;
  int64_t completion_tokens_ = 0;
  Histogram first_text_ = histogram_of_waits();
};

}  // namespace tachy::serve
