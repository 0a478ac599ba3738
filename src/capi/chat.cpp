#include "capi/loaded.h"
#include "tasks/chat/json.h"
#include "tasks/chat/language_model.h"

using namespace tachy;
using namespace tachy::capi;

struct tachy_chat : Loaded {
  tachy_chat(const char* model, const char* const* options) : Loaded(model, options, &tachy::chat::kTask) {
    warnings = use([&](Runner& runner) { chat = &as<LanguageModel>().chat(runner); }).warnings;
  }

  Chat* chat = nullptr;
  Warnings warnings;
};

tachy_status tachy_chat_load(const char* model, const char* const* options, tachy_chat** chat) {
  return make_handle(chat, "chat", model, options);
}

void tachy_chat_free(tachy_chat* chat) {
  if (!is_forked()) delete chat;
}

size_t tachy_chat_context(const tachy_chat* chat) { return chat != nullptr ? chat->chat->context() : 0; }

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
    const ChatRequest asked = read_chat_request(io::Json::parse(request, "the request"));
    chat->use([&](Runner& /*runner*/) { last_reply = reply_json(chat->chat->answer(asked, tell)); });
    *reply = last_reply.c_str();
    return Warnings{};
  });
}
