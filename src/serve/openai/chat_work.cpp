#include "serve/openai/chat_work.h"

namespace tachy::serve {
namespace {

// Clients that shorten a conversation by themselves look for this code.
ApiError refusal(std::string_view message) {
  const bool too_long = message.starts_with("the prompt has ") && message.find("context") != std::string_view::npos;
  return {400, message, "", too_long ? "context_length_exceeded" : ""};
}

}  // namespace

std::optional<tachy::Reply> ChatWork::answer(Chat& chat, const ChatRequest& request, const Turn& turn,
                                             const std::function<void(const ReplyPiece&)>& on_piece) {
  std::optional<Clock::time_point> first_text;
  bool accepted = false;
  const auto listen = [&](const ReplyPiece& piece) {
    const bool has_text = !piece.content.empty() || !piece.reasoning.empty();
    if (has_text && !first_text) first_text = Clock::now();
    if (!std::exchange(accepted, true) || has_text) on_piece(piece);
    return turn.is_wanted();
  };

  tachy::Reply reply;
  try {
    reply = chat.answer(request, listen);
  } catch (const Error& error) {
    if (accepted || dynamic_cast<const DeviceError*>(&error) != nullptr) throw;
    throw refusal(error.what());
  }

  const std::scoped_lock lock(mutex_);
  prompt_tokens_ += reply.prompt_tokens;
  cached_tokens_ += reply.reused_tokens;
  completion_tokens_ += reply.reply_tokens;
  if (reply.end == tachy::Reply::End::cancelled) return std::nullopt;
  first_text_.add(first_text.value_or(Clock::now()) - turn.received);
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
