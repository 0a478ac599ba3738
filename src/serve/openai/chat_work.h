// What the server does with a language model, and what it counts meanwhile.
#pragma once

#include <functional>
#include <mutex>
#include <optional>
#include <string>

#include "serve/openai/job_queue.h"
#include "tasks/chat/chat.h"

namespace tachy::serve {

class ChatWork {
 public:
  // Gives nothing if the reply was no longer wanted. `on_piece` is called first once the model has accepted the
  // request, and then whenever the reply has grown.
  std::optional<tachy::Reply> answer(Chat& chat, const ChatRequest& request, const Turn& turn,
                                     const std::function<void(const ReplyPiece&)>& on_piece);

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
