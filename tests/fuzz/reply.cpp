// Any tokens as a model's reply. It is never refused, and its streamed pieces add up to its whole text, in UTF-8.
#include "tasks/chat/reply.h"

#include "fuzz/fuzz.h"

namespace tachy::fuzz {
namespace {

struct Family {
  Family(const char* file, ChatFormat chat) : format(std::move(chat)), tokenizer(workspace() / "chat" / file) {}

  ChatFormat format;
  io::Tokenizer tokenizer;
};

// Two bytes a token.
void read_tokens(const Family& family, const ReplyReader::Options& options, std::string_view bytes) {
  ReplyReader reader(family.tokenizer, family.format, options);
  Reply streamed;
  const auto take = [&] {
    const auto [content, reasoning, is_token] = reader.take();
    require(io::is_utf8(content) && io::is_utf8(reasoning));
    streamed.content += content;
    streamed.reasoning += reasoning;
  };
  for (; bytes.size() >= 2 && !reader.has_stopped(); bytes.remove_prefix(2)) {
    reader.read(static_cast<uint8_t>(bytes[0]) + 256 * (static_cast<uint8_t>(bytes[1]) % 8));
    take();
  }
  Reply whole;
  reader.finish(whole);
  take();
  require(streamed.content == whole.content && streamed.reasoning == whole.reasoning);
}

}  // namespace

void read(std::string_view input) try {
  static const std::array families{Family("gemma.json", gemma_format()), Family("qwen.json", qwen_format()),
                                   Family("llama.json", llama_format())};
  static const std::array<std::string, 2> stops{"the", "\n\n."};
  if (input.empty()) return;
  const auto choice = static_cast<uint8_t>(input[0]);
  read_tokens(families[choice / 4 % families.size()], {stops, (choice & 1) != 0, (choice & 2) != 0}, input.substr(1));
} catch (const Error&) {
  require(false);
}

}  // namespace tachy::fuzz
