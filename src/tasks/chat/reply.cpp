#include "tasks/chat/reply.h"

#include <algorithm>
#include <random>

#include "io/text/spaces.h"

namespace tachy {
namespace {

std::optional<ToolCall> read_call(const ChatFormat& format, std::string_view text) try {
  return io::is_utf8(text) ? format.read_call(io::trimmed(text)) : std::nullopt;
} catch (const Error&) {
  return std::nullopt;  // A model's mistake is no error of the request.
}

std::string new_call_id() {
  std::random_device random;
  return fmt::format("call_{:08x}{:08x}", random(), random());
}

}  // namespace

ReplyReader::ReplyReader(const io::Tokenizer& tokenizer, const ChatFormat& format, const Options& options)
    : tokenizer_(tokenizer),
      format_(format),
      has_tools_(options.has_tools),
      starts_of_calls_(options.starts_of_calls),
      content_(options.stops) {
  if (options.is_in_thought) part_ = Part::thought;
  if (has_tools_) content_.hold_line_breaks();
  reasoning_.hold_line_breaks();
  reasoning_.skip();
}

void ReplyReader::read(int32_t token) {
  const auto is = [&](std::string_view bracket) { return tokenizer_.added_token(bracket) == token; };
  const std::string bytes = tokenizer_.bytes_of(token);
  if (part_ == Part::call) {
    if (is(format_.call.close)) return close_call(bytes);
    call_ += bytes;
  } else if (is(format_.thought.open)) {
    part_ = Part::thought;
    reasoning_.skip(format_.thought_label);
  } else if (is(format_.thought.close)) {
    part_ = Part::content;
    content_.skip();
  } else if (part_ == Part::thought) {
    if (!tokenizer_.is_special(token)) reasoning_.append(bytes);
  } else if (has_tools_ && is(format_.call.open)) {
    part_ = Part::call;
  } else if (has_tools_ && format_.call.open.empty() && io::trimmed(content_.text()).empty() &&
             io::trimmed(bytes).starts_with('{')) {
    part_ = Part::call;
    call_ = bytes;
  } else if (!tokenizer_.is_special(token)) {
    content_.append(bytes);
  }
}

void ReplyReader::close_call(std::string_view bracket) {
  const auto starts_it = [&](const std::string& start) { return call_.starts_with(start); };
  const bool may_be_call = starts_of_calls_.empty() || std::ranges::any_of(starts_of_calls_, starts_it);
  if (std::optional<ToolCall> call = may_be_call ? read_call(format_, call_) : std::nullopt) {
    call->id = new_call_id();
    calls_.push_back(std::move(*call));
  } else {
    content_.append(fmt::format("{}{}{}", format_.call.open, call_, bracket));
  }
  call_.clear();
  part_ = Part::content;
}

void ReplyReader::finish(Reply& reply) {
  if (part_ == Part::call) close_call("");
  content_.finish(!calls_.empty());
  reasoning_.finish(true);
  reply.content = content_.text();
  reply.reasoning = reasoning_.text();
  reply.tool_calls = calls_;
}

}  // namespace tachy
