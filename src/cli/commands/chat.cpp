#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <iostream>

#include "cli/commands/commands.h"
#include "cli/terminal.h"
#include "io/text/spaces.h"
#include "tasks/chat/language_model.h"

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
  if (reply.end == Reply::End::length && reply.reply_tokens != request.max_tokens &&
      reply.prompt_tokens + reply.reply_tokens == chat.context()) {
    notify("warning", fmt::format("the reply filled the context of {} tokens; --context sets that", chat.context()));
  }
  return reply;
}

// The turns so far. One that fails leaves no trace.
class Dialogue {
 public:
  Dialogue(Chat& chat, const Options& options) : chat_(chat), options_(options) { clear(); }

  void clear() { so_far_ = chat::request_of(options_); }

  void say(const std::string& text) {
    ChatRequest request = so_far_;
    chat::add_turn(request, options_, text);
    const Reply reply = stream_reply(chat_, request);
    if (request.raw_prompt) return;
    request.messages.push_back({.role = "assistant", .content = reply.content, .reasoning = reply.reasoning});
    so_far_ = std::move(request);
  }

 private:
  Chat& chat_;
  const Options& options_;
  ChatRequest so_far_;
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

void run_chat(const Invocation& call) {
  const auto model = call.source->open_as<LanguageModel>(call.options);
  Runner runner(call.engine(), call.reporter);
  Dialogue dialogue(model->chat(runner), call.options);
  if (const auto prompt = call.options.text(chat::kPrompt)) {
    dialogue.say(*prompt);
  } else if (isatty(STDIN_FILENO) == 1) {
    converse_on_terminal(dialogue);
  } else {
    for (std::string line; std::getline(std::cin, line);) take_line(dialogue, line);
  }
}

}  // namespace

Command chat_command() {
  return {chat::kTask.command,
          chat::kTask.summary,
          run_chat,
          all_engine_options(),
          {Option::Use::load, Option::Use::request},
          &chat::kTask};
}

}  // namespace tachy::cli
