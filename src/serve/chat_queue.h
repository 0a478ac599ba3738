// The queue in front of a language model. Every method may be called from any thread.
#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <optional>
#include <variant>

#include "chat/chat.h"
#include "serve/chat_metrics.h"
#include "serve/openai_error.h"

namespace tachy::serve {

using ChatOutcome = std::variant<tachy::Reply, ApiError>;

// Its functions are called on any thread, and must not block.
struct ChatJob {
  int64_t number = 0;  // No two are the same.
  ChatRequest request;
  // Is called first once the model has accepted the request, and then whenever the reply has grown.
  std::function<void(const ReplyPiece&)> on_piece;
  // Is called last, unless the job has been abandoned.
  std::function<void(ChatOutcome)> on_end;
  Clock::time_point received = Clock::now();
};

// Runs one job at a time, in order of arrival.
class ChatQueue {
 public:
  static constexpr size_t kMaxWaiting = 64;

  ChatQueue(ChatMetrics& metrics, Log log) : metrics_(metrics), log_(std::move(log)) {}

  // Throws an ApiError if the queue is full or has stopped.
  void submit(ChatJob job);
  // Takes the job off the queue, or ends it at its next token.
  void abandon(int64_t number);
  // Works on this thread until `stop` has been called.
  void run(Chat& chat);
  // Fails every job: those that wait, the one that runs, and later ones.
  void stop();

  [[nodiscard]] int64_t waiting() const;
  // Why every job fails from now on, or empty.
  [[nodiscard]] std::string trouble() const;

 private:
  // Nothing only at the end.
  std::optional<ChatJob> take();
  void answer(const ChatJob& job, Chat& chat);
  void fail(const ChatJob& job, const ApiError& error);

  ChatMetrics& metrics_;
  const Log log_;
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<ChatJob> queue_;
  std::optional<int64_t> running_;
  std::atomic<bool> abandoned_ = false;  // Whether the running job is.
  std::atomic<bool> stopping_ = false;
  std::string device_failure_;  // Only `run` writes it.
};

}  // namespace tachy::serve
