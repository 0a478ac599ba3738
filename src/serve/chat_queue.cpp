#include "serve/chat_queue.h"

#include <algorithm>

#include "serve/printable.h"

namespace tachy::serve {
namespace {

// Clients that shorten a conversation by themselves look for this code.
ApiError refusal(std::string_view message) {
  const bool too_long = message.starts_with("the prompt has ") && message.find("context") != std::string_view::npos;
  return {400, message, "", too_long ? "context_length_exceeded" : ""};
}

}  // namespace

void ChatQueue::submit(ChatJob job) {
  const std::scoped_lock lock(mutex_);
  if (stopping_) throw ApiError(503, kStopping);
  if (queue_.size() >= kMaxWaiting) {
    throw ApiError(503, fmt::format("{} requests are waiting already; try again later", kMaxWaiting), "", "queue_full");
  }
  queue_.push_back(std::move(job));
  changed_.notify_one();
}

void ChatQueue::abandon(int64_t number) {
  const std::scoped_lock lock(mutex_);
  if (running_ == number) abandoned_ = true;
  if (std::erase_if(queue_, [&](const ChatJob& job) { return job.number == number; }) > 0) {
    metrics_.count(Status::abandoned);
  }
}

void ChatQueue::run(Chat& chat) {
  while (const std::optional<ChatJob> job = take()) answer(*job, chat);
}

void ChatQueue::stop() {
  std::unique_lock lock(mutex_);
  stopping_ = true;
  const std::deque<ChatJob> waiting = std::exchange(queue_, {});
  lock.unlock();
  changed_.notify_one();
  for (const ChatJob& job : waiting) fail(job, {503, kStopping});
}

int64_t ChatQueue::waiting() const {
  const std::scoped_lock lock(mutex_);
  return std::ssize(queue_);
}

std::string ChatQueue::trouble() const {
  const std::scoped_lock lock(mutex_);
  return stopping_ ? kStopping : device_failure_;
}

std::optional<ChatJob> ChatQueue::take() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return stopping_ || !queue_.empty(); });
  if (stopping_) return std::nullopt;
  ChatJob job = std::move(queue_.front());
  queue_.pop_front();
  running_ = job.number;
  abandoned_ = false;
  return job;
}

void ChatQueue::answer(const ChatJob& job, Chat& chat) {
  // A device that has failed once may answer with what an earlier request left in its memory.
  if (!device_failure_.empty()) return fail(job, {503, device_failure_});

  const auto elapsed = [&] { return Clock::now() - job.received; };
  const Clock::duration started = elapsed();
  std::optional<Clock::duration> first_text;
  bool accepted = false;
  const auto listen = [&](const ReplyPiece& piece) {
    const bool has_text = !piece.content.empty() || !piece.reasoning.empty();
    if (has_text && !first_text) first_text = elapsed();
    if (!std::exchange(accepted, true) || has_text) job.on_piece(piece);
    return !abandoned_ && !stopping_;
  };

  try {
    tachy::Reply reply = chat.answer(job.request, listen);
    const bool is_whole = reply.end != tachy::Reply::End::cancelled;
    if (!is_whole && stopping_) return fail(job, {503, kStopping});
    const Clock::duration finished = elapsed();
    metrics_.count(is_whole && !abandoned_ ? Status::answered : Status::abandoned, reply,
                   {started, first_text.value_or(finished), finished});
    if (is_whole) job.on_end(std::move(reply));
  } catch (const DeviceError& error) {
    std::unique_lock lock(mutex_);
    device_failure_ = fmt::format("{}: {}", kDeviceFailed, error.what());
    lock.unlock();
    log_("error", printable(device_failure_));
    fail(job, {503, device_failure_});
  } catch (const std::exception& error) {
    if (!accepted && dynamic_cast<const Error*>(&error) != nullptr) return fail(job, refusal(error.what()));
    const std::string failure = fmt::format("the server could not run the request: {}", error.what());
    log_("error", printable(failure));
    fail(job, {500, failure});
  }
}

void ChatQueue::fail(const ChatJob& job, const ApiError& error) {
  metrics_.count(error.outcome());
  job.on_end(error);
}

}  // namespace tachy::serve
