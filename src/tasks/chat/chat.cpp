#include "tasks/chat/chat.h"

#include <algorithm>

#include "tasks/chat/formats/template.h"
#include "tasks/chat/generation.h"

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

}  // namespace

struct Chat::Parts {
  explicit Parts(const std::filesystem::path& folder)
      : chat_template(folder),
        tokenizer(folder / "tokenizer.json", chat_template.controls()),
        generation(read_generation_config(folder, tokenizer)) {}

  ChatTemplate chat_template;
  io::Tokenizer tokenizer;
  GenerationConfig generation;
  std::unique_ptr<TokenSource> source;
  ChatFormat raw_format;
  std::array<std::optional<grammar::Vocabulary>, 2> vocabularies;  // For the template's format, and for the raw one.
};

Chat::Chat(const std::filesystem::path& folder, const std::function<std::unique_ptr<TokenSource>()>& load)
    : parts_(std::make_unique<Parts>(folder)) {
  parts_->source = load();
}

Chat::~Chat() = default;

Reply Chat::answer(const ChatRequest& request, const Listener& listener) {
  const std::unique_ptr<Generation> generation = begin(request);
  std::optional<Reply> reply = generation->resume(listener);
  return reply ? *std::move(reply) : generation->cancel();
}

std::unique_ptr<Generation> Chat::begin(const ChatRequest& request) {
  check_limits(request);
  const io::Tokenizer& tokenizer = parts_->tokenizer;
  const ChatFormat& format = request.raw_prompt ? parts_->raw_format : parts_->chat_template.format();
  const ChatPrompt prompt = request.raw_prompt ? raw_prompt(request) : parts_->chat_template.write(request, tokenizer);
  const std::vector<int32_t> tokens = encode(prompt, request.raw_prompt.has_value(), tokenizer, context());
  const Generation::Model model{tokenizer, parts_->generation, format, parts_->vocabularies[request.raw_prompt ? 1 : 0],
                                *parts_->source};
  return std::make_unique<Generation>(model, request, tokens, prompt.opens_thought);
}

int64_t Chat::context() const { return parts_->source->context(); }

std::vector<std::string> Chat::warnings() const { return parts_->generation.warnings; }

}  // namespace tachy
