// Sorts the tokens of a reply into reasoning, content and tool calls.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "io/tokenizers/tokenizer.h"
#include "tasks/chat/formats/format.h"
#include "tasks/chat/text.h"

namespace tachy {

class ReplyReader {
 public:
  struct Options {
    std::span<const std::string> stops;  // Of the content.
    bool has_tools = false;              // Without any, nothing is a call.
    bool is_in_thought = false;
    std::vector<std::string> starts_of_calls;  // If there are any, nothing else is a call.
  };

  // Keeps references to its arguments.
  ReplyReader(const io::Tokenizer& tokenizer, const ChatFormat& format, const Options& options);

  void read(int32_t token);
  // Releases all that was kept back, and gives the reply's text and calls.
  void finish(Reply& reply);

  // It is valid until the next call.
  ReplyPiece take() { return {content_.take(), reasoning_.take(), true}; }
  [[nodiscard]] bool is_in_thought() const { return part_ == Part::thought; }
  [[nodiscard]] bool has_stopped() const { return content_.has_stopped(); }

 private:
  enum class Part : uint8_t { content, thought, call };

  void close_call(std::string_view bracket);

  const io::Tokenizer& tokenizer_;
  const ChatFormat& format_;
  bool has_tools_;
  std::vector<std::string> starts_of_calls_;
  Part part_ = Part::content;
  GrowingText content_;
  GrowingText reasoning_;
  std::string call_;
  std::vector<ToolCall> calls_;
};

}  // namespace tachy
