#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <iostream>

#include "chat/open_chat.h"
#include "cli/commands.h"
#include "cli/terminal.h"
#include "core/error.h"
#include "io/text/spaces.h"
#include "tasks/chat/formats/format.h"

namespace tachy::cli {
namespace {

volatile std::sig_atomic_t is_interrupted = 0;

// While it lives, a first Ctrl-C only sets `is_interrupted`.
class InterruptGuard {
 public:
  InterruptGuard() {
    is_interrupted = 0;
    struct sigaction action = {};
    action.sa_handler = [](int /*signal*/) { is_interrupted = 1; };
    action.sa_flags = SA_RESTART | SA_RESETHAND;
    sigaction(SIGINT, &action, &before_);
  }
  InterruptGuard(const InterruptGuard&) = delete;
  InterruptGuard& operator=(const InterruptGuard&) = delete;
  ~InterruptGuard() { sigaction(SIGINT, &before_, nullptr); }

 private:
  struct sigaction before_ = {};
};

bool show(std::FILE* stream, std::string_view text) {
  return text.empty() || (std::fwrite(text.data(), text.size(), 1, stream) == 1 && std::fflush(stream) == 0);
}

// Prints the content on stdout as it comes, and the reasoning on stderr.
Reply stream_reply(Chat& chat, const ChatRequest& request) {
  bool is_in_thought = false;
  const auto end_thought = [&] { show(stderr, std::exchange(is_in_thought, false) ? "\n" : ""); };
  const Reply reply = chat.answer(request, [&](const ReplyPiece& piece) {
    show(stderr, piece.reasoning);
    is_in_thought = is_in_thought || !piece.reasoning.empty();
    if (!piece.content.empty()) end_thought();
    return show(stdout, piece.content) && is_interrupted == 0;
  });
  end_thought();
  if (!show(stdout, "\n") || std::ferror(stdout) != 0) throw std::runtime_error("cannot write to standard output");
  if (reply.end == Reply::End::length && reply.reply_tokens != request.max_tokens) {
    notify("warning", fmt::format("the reply filled the context of {} tokens; --context sets that", chat.context()));
  }
  return reply;
}

// The turns so far. One that fails leaves no trace.
class Dialogue {
 public:
  Dialogue(Chat& chat, const ChatArguments& arguments) : chat_(chat), arguments_(arguments) { clear(); }

  void clear() {
    messages_.clear();
    if (arguments_.system) messages_.push_back({"system", *arguments_.system});
  }

  void say(const std::string& text) {
    ChatRequest request = arguments_.settings;
    if (arguments_.raw) {
      request.raw_prompt = text;
      stream_reply(chat_, request);
      return;
    }
    request.messages = messages_;
    request.messages.push_back({"user", text});
    const Reply reply = stream_reply(chat_, request);
    messages_ = std::move(request.messages);
    messages_.push_back({.role = "assistant", .content = reply.content, .reasoning = reply.reasoning});
  }

 private:
  Chat& chat_;
  const ChatArguments& arguments_;
  std::vector<Message> messages_;
};

void take_line(Dialogue& dialogue, std::string_view line) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  if (line.starts_with(kByteOrderMark)) line.remove_prefix(kByteOrderMark.size());
  if (line.ends_with('\r')) line.remove_suffix(1);
  if (io::trimmed(line) == "/clear") {
    dialogue.clear();
  } else if (!io::trimmed(line).empty()) {
    dialogue.say(std::string(line));
  }
}

// A person can recover from a refusal, so it does not end the conversation.
void converse_on_terminal(Dialogue& dialogue) {
  notify("ready", "Ctrl-C stops a reply, /clear forgets the conversation, and Ctrl-D leaves");
  for (std::string line; show(stderr, "> "), std::getline(std::cin, line);) {
    try {
      const InterruptGuard guard;
      take_line(dialogue, line);
    } catch (const DeviceError&) {
      throw;
    } catch (const Error& error) {
      notify("error", error.what());
    }
  }
  show(stderr, "\n");
}

}  // namespace

void chat(const ChatArguments& arguments, const EngineOptions& options) {
  const std::unique_ptr<Chat> model = open_chat(arguments.model, arguments.language, options, show_progress);
  for (const std::string& warning : model->warnings()) notify("warning", warning);
  Dialogue dialogue(*model, arguments);
  if (arguments.prompt) {
    dialogue.say(*arguments.prompt);
  } else if (isatty(STDIN_FILENO) == 1) {
    converse_on_terminal(dialogue);
  } else {
    for (std::string line; std::getline(std::cin, line);) take_line(dialogue, line);
  }
}

}  // namespace tachy::cli
