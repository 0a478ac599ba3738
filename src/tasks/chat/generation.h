// A reply in the making. It can pause, and go on after other replies have used the model.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tasks/chat/generation_config.h"
#include "tasks/chat/reply.h"
#include "tasks/chat/steering.h"

namespace tachy {

class Generation {
 public:
  // These must outlive it. Its destructor uses none of them.
  struct Model {
    const io::Tokenizer& tokenizer;
    const GenerationConfig& config;
    const ChatFormat& format;
    std::optional<grammar::Vocabulary>& vocabulary;  // The first reply that has a grammar fills it.
    TokenSource& source;
  };

  // Throws for a bad request, and runs nothing.
  Generation(const Model& model, const ChatRequest& request, std::vector<int32_t> prompt, bool opens_thought);
  Generation(const Generation&) = delete;
  Generation& operator=(const Generation&) = delete;

  // Goes on to the end of the reply. If the listener returns false first, it gives nothing, and may be called again.
  std::optional<Reply> resume(const Chat::Listener& listener);
  // Ends the reply where it is.
  Reply cancel() { return finish(Reply::End::cancelled); }
  // The counts of tokens so far.
  [[nodiscard]] const Reply& usage() const { return reply_; }

 private:
  // Says why the reply ends with this token, if it does.
  std::optional<Reply::End> append(int32_t token);
  [[nodiscard]] bool has_completed_stop_string() const;
  Reply finish(Reply::End end);

  Model model_;
  TokenSequence sequence_;
  int64_t room_;
  Steering steering_;
  std::vector<std::string> stops_;
  ReplyReader reader_;
  Reply reply_;
};

}  // namespace tachy
