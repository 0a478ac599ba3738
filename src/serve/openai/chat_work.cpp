#include "serve/openai/chat_work.h"

#include <algorithm>

namespace tachy::serve {
namespace {

// How long a reply may draw tokens before it yields to a job that waits.
constexpr Clock::duration kTurn = std::chrono::seconds(2);

// Clients that shorten a conversation by themselves look for this code.
ApiError refusal(std::string_view message) {
  const bool too_long = message.starts_with("the prompt has ") && message.find("context") != std::string_view::npos;
  return {400, message, "", too_long ? "context_length_exceeded" : ""};
}

}  // namespace

std::optional<tachy::Reply> ChatWork::take_turn(Chat& chat, ChatJob& job, const Turn& turn) {
  const Clock::time_point started = Clock::now();
  std::optional<Clock::time_point> deadline;
  const auto listen = [&](const ReplyPiece& piece) {
    const Clock::time_point now = Clock::now();
    const bool has_text = !piece.content.empty() || !piece.reasoning.empty();
    if (has_text && !job.first_text) job.first_text = now;
    if (!std::exchange(job.accepted, true) || has_text) job.on_piece(piece);
    // Each turn fills the cache again. Drawing for at least as long keeps that under half of the device's time.
    if (piece.is_token && !deadline) deadline = now + std::max(kTurn, now - started);
    return turn.is_wanted() && !(deadline && now > *deadline && turn.is_awaited());
  };

  std::optional<tachy::Reply> reply;
  try {
    if (!job.generation) job.generation = chat.begin(job.request);
    reply = job.generation->resume(listen);
  } catch (const Error& error) {
    if (job.accepted || dynamic_cast<const DeviceError*>(&error) != nullptr) throw;
    throw refusal(error.what());
  }

  const tachy::Reply earlier = std::exchange(job.counted, job.generation->usage());
  const std::scoped_lock lock(mutex_);
  prompt_tokens_ += job.counted.prompt_tokens - earlier.prompt_tokens;
  cached_tokens_ += job.counted.reused_tokens - earlier.reused_tokens;
  completion_tokens_ += job.counted.reply_tokens - earlier.reply_tokens;
  if (reply) first_text_.add(job.first_text.value_or(Clock::now()) - turn.received);
  return reply;
}

std::string ChatWork::metrics() const {
  const std::scoped_lock lock(mutex_);
  return counter("tachy_prompt_tokens_total", prompt_tokens_, "Tokens of prompts, cached ones included.") +
         counter("tachy_cached_tokens_total", cached_tokens_, "Tokens of prompts that were still in the cache.") +
         counter("tachy_completion_tokens_total", completion_tokens_, "Tokens generated.") +
         first_text_.text("tachy_first_text_seconds", "From an answered request's arrival to its first text.");
}

}  // namespace tachy::serve
