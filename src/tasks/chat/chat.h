// Text in, text out: a language model with its tokenizer and chat template.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tasks/chat/token_source.h"

namespace tachy {

struct ToolCall {
  std::string id;
  std::string name;
  std::string arguments;  // A JSON object.
};

struct Message {
  std::string role;  // "system", "user", "assistant" or "tool".
  std::string content;
  std::vector<ToolCall> tool_calls;  // An assistant's.
  std::string tool_call_id;          // What a tool's message answers.
  std::string reasoning;             // An assistant's. The templates show it until the user speaks again.
  std::string name;                  // The speaker's or the tool's, which a template may show.
};

struct ChatRequest {
  std::vector<Message> messages;
  std::optional<std::string> raw_prompt;  // In their place, without the template.
  std::vector<std::string> tools;         // Each as the JSON of OpenAI's {"type": "function", "function": {...}}.
  bool thinking = false;
  // What is absent comes from the model's generation_config.json; the seed, from the system.
  std::optional<float> temperature;
  std::optional<int64_t> top_k;
  std::optional<float> top_p;
  std::optional<uint64_t> seed;
  std::optional<int64_t> max_tokens;
  std::vector<std::string> stop;
  std::optional<float> min_p;
  std::optional<float> repetition_penalty;  // As in transformers: of the prompt's tokens and the reply's.
  float presence_penalty = 0;               // These two as in OpenAI's API: of the reply's tokens.
  float frequency_penalty = 0;
  std::map<int32_t, float> logit_bias;

  // These are enforced by masking tokens, as are the parameters of a tool whose function has "strict": true.
  bool requires_call = false;
  std::optional<std::string> required_tool;  // The reply is one call of this tool.
  bool parallel_tool_calls = true;
  std::optional<std::string> schema;  // A JSON Schema of the content. With tools, the reply may be calls instead.
};

struct Reply {
  enum class End : uint8_t { stop, length, tool_calls, cancelled };

  std::string content;
  std::string reasoning;
  std::vector<ToolCall> tool_calls;
  End end = End::stop;
  int64_t prompt_tokens = 0;
  int64_t reused_tokens = 0;
  int64_t reply_tokens = 0;
  int64_t reasoning_tokens = 0;  // Those of the reply that belong to a thought.
};

// What a reply has grown by, in whole characters. Both may be empty.
struct ReplyPiece {
  std::string_view content;
  std::string_view reasoning;
  bool is_token = false;  // Or else a chunk of the prompt has been read.
};

class Generation;

// One thread uses it at a time.
class Chat {
 public:
  // Is called after every token and every chunk of the prompt. It returns whether to go on.
  using Listener = std::function<bool(const ReplyPiece&)>;

  // Reads the folder's tokenizer and template before it calls `load`, so that their faults show at once.
  Chat(const std::filesystem::path& folder, const std::function<std::unique_ptr<TokenSource>()>& load);
  Chat(const Chat&) = delete;
  Chat& operator=(const Chat&) = delete;
  ~Chat();

  // Throws for a bad request, such as a prompt past the context, before it calls the listener.
  Reply answer(const ChatRequest& request, const Listener& listener);
  // The same reply, for a caller that may pause it. It must not outlive this.
  std::unique_ptr<Generation> begin(const ChatRequest& request);

  [[nodiscard]] int64_t context() const;
  [[nodiscard]] std::vector<std::string> warnings() const;

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace tachy
