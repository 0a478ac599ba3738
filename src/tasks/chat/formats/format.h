// How a family of models spells a conversation. Each format gives the text that the family's Jinja template does.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "io/json.h"
#include "io/tokenizers/tokenizer.h"
#include "tasks/chat/chat.h"

namespace tachy {

// A prompt that remembers who wrote each part, since only the template may spell a control token.
class ChatPrompt {
 public:
  ChatPrompt& markup(std::string_view text) { return add(text, io::Tokenizer::Specials::as_tokens); }
  ChatPrompt& text(std::string_view text) { return add(text, io::Tokenizer::Specials::as_text); }

  [[nodiscard]] const std::vector<io::Tokenizer::Passage>& passages() const { return passages_; }

  bool opens_thought = false;  // Whether the reply starts inside one.

 private:
  ChatPrompt& add(std::string_view text, io::Tokenizer::Specials specials) {
    passages_.push_back({std::string(text), specials});
    return *this;
  }

  std::vector<io::Tokenizer::Passage> passages_;
};

// A request that has been checked: it has a message, its roles are known, and its tools have names.
struct Conversation {
  std::span<const Message> messages;
  std::vector<io::Json> tools;
  bool thinking = false;
};

// Throws for a request that no template could write.
Conversation read_conversation(const ChatRequest& request);

struct ChatFormat {
  // Two control tokens, or none.
  struct Brackets {
    std::string_view open;
    std::string_view close;
  };

  // What stands in the brackets of a call: these three texts, around the tool's name and its arguments.
  struct Spelling {
    // Gemma's is JSON without spaces, with bare keys, and with unescaped strings between two <|"|> tokens.
    enum class Notation : uint8_t { json, gemma };

    std::string_view before_name;
    std::string_view before_arguments;
    std::string_view after_arguments;
    Notation notation = Notation::json;
  };

  std::string_view name;
  // Ends with the start of the model's turn. Throws for what the template cannot say.
  std::function<ChatPrompt(const Conversation&)> write;
  // From what stands in the brackets of a call. Gives nothing or throws if that is malformed.
  std::function<std::optional<ToolCall>(std::string_view)> read_call;
  Brackets thought;
  std::string_view thought_label;  // Follows the opening bracket.
  Brackets call;                   // Without them, a call is a whole reply that starts with a brace.
  Spelling spelling;
  std::vector<std::string_view> turn_ends;
  std::vector<std::string_view> controls;  // Those that a tokenizer may not call special.
};

// `source` is a template of the family, which tells its variant.
ChatFormat gemma_format(std::string_view source);
ChatFormat qwen_format(std::string_view source);
ChatFormat chatml_format(std::string_view source);
ChatFormat llama_format(std::string_view source);

// What the formats share.

inline bool contains(std::string_view text, std::string_view part) { return text.find(part) != std::string_view::npos; }
// As Python's `json.dumps`, in its spaces and its floats. Without an indent, it is one line.
std::string dumps(const io::Json& value, size_t indent = 0, size_t depth = 0);
// Throws unless they are a JSON object, or empty.
io::Json arguments_of(const ToolCall& call);
// From {"name": ..., KEY: {...}}.
std::optional<ToolCall> read_json_call(std::string_view text, const std::string& key);
// The last message that is a user's, or else the end.
std::span<const Message>::iterator last_question(std::span<const Message> messages);
// For a template that has none.
void refuse_tools(const Conversation& conversation);

}  // namespace tachy
