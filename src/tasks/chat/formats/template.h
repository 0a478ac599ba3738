// A language model's chat template, which writes the prompts and shows in which format the model replies.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "io/tokenizers/chat_template.h"
#include "tasks/chat/formats/format.h"

namespace tachy {

struct ChatPrompt {
  std::vector<io::Tokenizer::Passage> passages;
  bool opens_thought = false;  // Whether the reply starts inside one.
};

class ChatTemplate {
 public:
  // The folder may have none. Throws for one that is not supported.
  explicit ChatTemplate(const std::filesystem::path& folder);

  // Throws for a malformed request, and for one that the template refuses or would leave a part of out.
  [[nodiscard]] ChatPrompt write(const ChatRequest& request, const io::Tokenizer& tokenizer) const;

  [[nodiscard]] const ChatFormat& format() const { return format_; }
  // For the tokenizer: the texts whose added tokens only the template and the model may spell.
  [[nodiscard]] std::vector<std::string> controls() const;

 private:
  void check_tools(const ChatRequest& request, const io::Tokenizer& tokenizer) const;

  std::optional<io::ChatTemplate> template_;
  ChatFormat format_;
};

}  // namespace tachy
