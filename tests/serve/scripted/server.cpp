// The OpenAI server over a model that says what a test tells it to. Usage: scripted_server FOLDER CONTEXT
//
// It talks in lines of JSON. Loading waits for one on stdin, and fails if that has an "error". Each request prints its
// prompt and sampling, and waits for a script: {"says": TEXT, "then": ...}, which is one of
//   "repeat"  say it again, for ever
//   "slowly"  the same, at no more than 100 tokens a second
//   "stall"   never finish reading the prompt
//   "fail"    throw an Error
//   "break"   throw a DeviceError
// A reply that has yielded goes on with its own script, and prints "resumed" on stderr.
#include <cerrno>
#include <iostream>
#include <map>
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
    earlier_[script_.sequence] = script_;
    if (const auto paused = earlier_.find({prompt.begin(), prompt.end()});
        paused != earlier_.end() && paused->second.said > 0) {
      fmt::print(stderr, "resumed\n");
      script_ = paused->second;
      return Start{next(), 0};
    }
    report(prompt, sampling);
    const json order = read_line();
    script_ = {.says = tokenizer_.encode(order["says"].get<std::string>(), io::Tokenizer::Specials::as_tokens),
               .then = order["then"],
               .sequence = {prompt.begin(), prompt.end()}};
    if (script_.then == "stall") {
      while (is_wanted()) std::this_thread::yield();
      return std::nullopt;
    }
    const int64_t reused = std::ranges::mismatch(prompt, cached_).in1 - prompt.begin();
    cached_ = script_.sequence;
    return Start{next(), reused};
  }

  int32_t next() override {
    auto& [says, then, said, sequence] = script_;
    logits_.clear();
    if (then == "slowly") std::this_thread::sleep_for(std::chrono::milliseconds(10));
    if (said < says.size() || then == "repeat" || then == "slowly")
      return sequence.emplace_back(says[said++ % says.size()]);
    if (then == "break") throw DeviceError("the card fell off the bus");
    throw Error("the script has ended");
  }

  // The scripted token leads by less than a logit_bias can change.
  std::span<float> logits() override {
    if (logits_.empty()) {
      logits_.resize(kVocabulary);
      logits_.at(script_.sequence.back()) = 50;
    }
    return logits_;
  }

  int32_t redraw(const Sampling& /*sampling*/) override {
    return script_.sequence.back() = static_cast<int32_t>(std::ranges::max_element(logits_) - logits_.begin());
  }

 private:
  static constexpr int64_t kVocabulary = 4096;  // More than any test's tokenizer has.

  struct Script {
    std::vector<int32_t> says;
    std::string then;
    size_t said = 0;
    std::vector<int32_t> sequence;  // The prompt, and the reply so far.
  };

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
  Script script_;
  std::map<std::vector<int32_t>, Script> earlier_;  // By their sequences.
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
