#include "tasks/chat/chat.h"

#include <algorithm>
#include <random>

#include "tasks/chat/formats/template.h"
#include "tasks/chat/generation_config.h"
#include "tasks/chat/reply.h"

namespace tachy {
namespace {

void check_limits(const ChatRequest& request) {
  if (request.max_tokens && *request.max_tokens < 1) {
    throw Error("max_tokens is {}; expected at least 1", *request.max_tokens);
  }
  for (const std::string& stop : request.stop) {
    if (stop.empty() || !io::is_utf8(stop)) throw Error("a stop string is empty or is not UTF-8; expected some text");
  }
}

ChatPrompt raw_prompt(const ChatRequest& request) {
  if (!request.messages.empty() || !request.tools.empty()) {
    throw Error("a raw prompt skips the chat template, so it takes no messages or tools");
  }
  return {{{*request.raw_prompt, io::Tokenizer::Specials::as_tokens}}};
}

Error too_long(int64_t size, std::string_view unit, int64_t context) {
  return Error(
      "the prompt has {} {}, which leaves no room in a context of {}; shorten it, or load the model with a larger "
      "context",
      size, unit, context);
}

std::vector<int32_t> encode(const ChatPrompt& prompt, bool is_raw, const io::Tokenizer& tokenizer, int64_t context) {
  constexpr int64_t kMostBytesPerToken = 128;
  int64_t bytes = 0;
  for (const io::Tokenizer::Passage& passage : prompt.passages) bytes += std::ssize(passage.text);
  if (bytes > context * kMostBytesPerToken) throw too_long(bytes, "bytes", context);

  std::vector<int32_t> tokens = tokenizer.encode(prompt.passages);
  // A raw prompt that a template wrote has them already.
  const std::vector<int32_t>& first = tokenizer.first_tokens();
  if (is_raw && std::ranges::mismatch(first, tokens).in1 != first.end()) {
    tokens.insert(tokens.begin(), first.begin(), first.end());
  }
  if (tokens.empty()) throw Error("the prompt is empty; expected some text");
  if (std::ssize(tokens) >= context) throw too_long(std::ssize(tokens), "tokens", context);
  return tokens;
}

Sampling sampling_for(const ChatRequest& request, const GenerationConfig& config) {
  const bool samples = config.samples || request.top_k || request.top_p || request.seed;
  return {.temperature = request.temperature.value_or(samples ? config.sampling.temperature : 0),
          .top_k = request.top_k.value_or(config.sampling.top_k),
          .top_p = request.top_p.value_or(config.sampling.top_p),
          .seed = request.seed ? *request.seed : std::random_device()()};
}

}  // namespace

struct Chat::Parts {
  explicit Parts(const std::filesystem::path& folder)
      : chat_template(folder),
        tokenizer(folder / "tokenizer.json", chat_template.controls()),
        generation(read_generation_config(folder, tokenizer)) {}

  [[nodiscard]] bool ends_reply(int32_t token, const ChatFormat& format) const {
    return std::ranges::count(generation.end_tokens, token) > 0 ||
           std::ranges::any_of(format.turn_ends, [&](auto end) { return tokenizer.added_token(end) == token; });
  }

  ChatTemplate chat_template;
  io::Tokenizer tokenizer;
  GenerationConfig generation;
  std::unique_ptr<TokenSource> source;
};

Chat::Chat(const std::filesystem::path& folder, const std::function<std::unique_ptr<TokenSource>()>& load)
    : parts_(std::make_unique<Parts>(folder)) {
  parts_->source = load();
}

Chat::~Chat() = default;

Reply Chat::answer(const ChatRequest& request, const Listener& listener) {
  check_limits(request);
  const io::Tokenizer& tokenizer = parts_->tokenizer;
  const ChatFormat format = request.raw_prompt ? ChatFormat() : parts_->chat_template.format();
  const ChatPrompt prompt = request.raw_prompt ? raw_prompt(request) : parts_->chat_template.write(request, tokenizer);
  const std::vector<int32_t> tokens = encode(prompt, request.raw_prompt.has_value(), tokenizer, context());

  Reply reply{.end = Reply::End::cancelled, .prompt_tokens = std::ssize(tokens)};
  const int64_t room = std::min(context() - reply.prompt_tokens, request.max_tokens.value_or(INT64_MAX));
  const auto start =
      parts_->source->start(tokens, sampling_for(request, parts_->generation), [&] { return listener({}); });
  if (!start) return reply;
  reply.reused_tokens = start->reused;

  ReplyReader reader(
      tokenizer, format,
      {.stops = request.stop, .has_tools = !request.tools.empty(), .is_in_thought = prompt.opens_thought});
  for (int32_t token = start->token;; token = parts_->source->next()) {
    ++reply.reply_tokens;
    const bool is_end = parts_->ends_reply(token, format);
    if (!is_end) reader.read(token);
    if (is_end || reader.has_stopped() || reply.reply_tokens == room) {
      reader.finish(reply);
      using enum Reply::End;
      reply.end = !is_end && !reader.has_stopped() ? length : reply.tool_calls.empty() ? stop : tool_calls;
      listener(reader.take());
      return reply;
    }
    if (!listener(reader.take())) {
      reader.finish(reply);
      return reply;
    }
  }
}

int64_t Chat::context() const { return parts_->source->context(); }

std::vector<std::string> Chat::warnings() const { return parts_->generation.warnings; }

}  // namespace tachy
