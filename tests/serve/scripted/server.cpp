// The OpenAI server over a model that says what a test tells it to. Usage: scripted_server FOLDER CONTEXT
//
// It talks in lines of JSON. Loading waits for one on stdin, and fails if that has an "error". Each request prints its
// prompt and sampling, and waits for a script: {"says": TEXT, "then": ...}, which is one of
//   "repeat"  say it again, for ever
//   "stall"   never finish reading the prompt
//   "fail"    throw an Error
//   "break"   throw a DeviceError
#include <cerrno>
#include <iostream>
#include <nlohmann/json.hpp>
#include <thread>

#include "core/error.h"
#include "io/tokenizers/tokenizer.h"
#include "serve/openai/server.h"
#include "tasks/chat/language_model.h"

namespace tachy {
namespace {

using nlohmann::json;

json read_line() {
  std::string line;
  // A signal must end the server, and not this read.
  for (errno = 0; !std::getline(std::cin, line) && errno == EINTR; errno = 0) std::cin.clear();
  return json::parse(line);
}

class ScriptedSource : public TokenSource {
 public:
  ScriptedSource(const std::filesystem::path& folder, int64_t context)
      : tokenizer_(folder / "tokenizer.json"), context_(context) {
    if (const json order = read_line(); order.contains("error")) throw Error("{}", order["error"].get<std::string>());
  }

  [[nodiscard]] int64_t context() const override { return context_; }

  [[nodiscard]] int64_t vocabulary() const override { return kVocabulary; }

  std::optional<Start> start(std::span<const int32_t> prompt, const Sampling& sampling,
                             const std::function<bool()>& is_wanted) override {
    report(prompt, sampling);
    const json script = read_line();
    says_ = tokenizer_.encode(script["says"].get<std::string>(), io::Tokenizer::Specials::as_tokens);
    then_ = script["then"];
    said_ = 0;
    if (then_ == "stall") {
      while (is_wanted()) std::this_thread::yield();
      return std::nullopt;
    }
    const int64_t reused = std::ranges::mismatch(prompt, cached_).in1 - prompt.begin();
    cached_.assign(prompt.begin(), prompt.end());
    return Start{next(), reused};
  }

  int32_t next() override {
    logits_.clear();
    if (said_ < says_.size() || then_ == "repeat") return last_ = says_[said_++ % says_.size()];
    if (then_ == "break") throw DeviceError("the card fell off the bus");
    throw Error("the script has ended");
  }

  // The scripted token leads by less than a logit_bias can change.
  std::span<float> logits() override {
    if (logits_.empty()) {
      logits_.resize(kVocabulary);
      logits_.at(last_) = 50;
    }
    return logits_;
  }

  int32_t redraw(const Sampling& /*sampling*/) override { return std::ranges::max_element(logits_) - logits_.begin(); }

 private:
  static constexpr int64_t kVocabulary = 4096;  // More than any test's tokenizer has.

  void report(std::span<const int32_t> prompt, const Sampling& sampling) const {
    std::string text;
    for (const int32_t token : prompt) text += tokenizer_.bytes_of(token);
    std::cout << json{{"prompt", text},          {"tokens", prompt.size()}, {"temperature", sampling.temperature},
                      {"top_k", sampling.top_k}, {"top_p", sampling.top_p}, {"seed", sampling.seed}}
              << '\n'
              << std::flush;
  }

  io::Tokenizer tokenizer_;
  int64_t context_;
  std::vector<int32_t> cached_;
  std::vector<int32_t> says_;
  size_t said_ = 0;
  std::string then_;
  int32_t last_ = 0;
  std::vector<float> logits_;
};

// It has no graph, so the tools cannot run it.
class ScriptedModel final : public LanguageModel {
 public:
  ScriptedModel(const std::filesystem::path& folder, int64_t context)
      : LanguageModel(folder, {}), folder_(folder), context_(context) {}

  std::unique_ptr<TokenSource> load(Runner& /*runner*/) override {
    return std::make_unique<ScriptedSource>(folder_, context_);
  }
  DecoderGraph graph(const DecoderOptions& /*options*/) override { throw Error("a scripted model has no graph"); }
  [[nodiscard]] Sizes sizes() const override { return {context_}; }
  std::vector<std::string> describe(const Reporter& /*reporter*/) override { return {}; }

 private:
  std::filesystem::path folder_;
  int64_t context_;
};

void run(const std::filesystem::path& folder, int64_t context) {
  serve::ServerOptions options{.port = 0};
  if (const char* key = std::getenv("TACHY_API_KEY")) options.api_key = key;
  ScriptedModel model(folder, context);
  Runner runner({}, {.log = [](std::string_view kind, std::string_view message) {
                  fmt::print(stderr, "{}: {}\n", kind, message);
                }});
  serve::run_openai_server(options, "test/scripted", {"scripted", chat::kTask}, model, runner);
}

}  // namespace
}  // namespace tachy

int main(int argc, char** argv) try {
  if (argc != 3) throw tachy::Error("usage: scripted_server FOLDER CONTEXT");
  tachy::run(argv[1], std::stoll(argv[2]));
  return 0;
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
