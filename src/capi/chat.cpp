#include "capi/call.h"
#include "capi/notices.h"
#include "capi/options.h"
#include "capi/turns.h"
#include "chat/open_chat.h"
#include "tasks/chat/json.h"

using namespace tachy;
using namespace tachy::capi;

struct tachy_chat {
 public:
  tachy_chat(const std::string& model, const ChatLoadOptions& options)
      : chat_(open_chat(model, options.language, options.engine, no_progress)), context_(chat_->context()) {
    Notices(options.quiet).show("warning", warnings());
  }

  Reply answer(const ChatRequest& request, const Chat::Listener& listener) {
    const std::lock_guard turn(turns_);
    return chat_->answer(request, listener);
  }

  [[nodiscard]] int64_t context() const { return context_; }
  [[nodiscard]] Warnings warnings() const { return chat_->warnings(); }

 private:
  std::unique_ptr<Chat> chat_;
  int64_t context_;
  Turns turns_{"chat"};
};

tachy_status tachy_chat_load(const char* model, const char* const* options, tachy_chat** chat) {
  return call([&] {
    require(static_cast<const void*>(chat), "chat");
    *chat = nullptr;
    require(model, "model");
    *chat = new tachy_chat(model, read_chat_options(options));
    return (*chat)->warnings();
  });
}

void tachy_chat_free(tachy_chat* chat) {
  if (!is_forked()) delete chat;
}

size_t tachy_chat_context(const tachy_chat* chat) { return chat != nullptr ? chat->context() : 0; }

tachy_status tachy_chat_answer(tachy_chat* chat, const char* request, tachy_chat_listener listener, void* user,
                               const char** reply) {
  thread_local std::string last_reply;
  return call([&] {
    require(static_cast<const void*>(reply), "reply");
    *reply = nullptr;
    require(chat, "chat");
    require(request, "request");
    const auto tell = [&](const ReplyPiece& piece) {
      if (listener == nullptr) return true;
      const std::string content(piece.content);  // Copies, which end in NUL.
      const std::string reasoning(piece.reasoning);
      return listener(user, content.c_str(), content.size(), reasoning.c_str(), reasoning.size()) != 0;
    };
    last_reply = reply_json(chat->answer(read_chat_request(io::Json::parse(request, "the request")), tell));
    *reply = last_reply.c_str();
    return Warnings{};
  });
}
