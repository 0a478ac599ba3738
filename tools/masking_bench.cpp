// Times masked replies for bench/masking.py, which describes the figures. It prints a line of JSON for each request.
#include <algorithm>
#include <random>

#include "cli/parser.h"
#include "core/percentile.h"
#include "tasks/chat/json.h"
#include "tasks/chat/language_model.h"

namespace tachy {
namespace {

constexpr auto kCases = Option::path("cases", "A JSON list of requests").mandatory().spelt("CASES");
constexpr auto kWide = Option::path("wide", "The same folder, with more tokens").mandatory().spelt("WIDE");
constexpr auto kRounds = Option::integer("rounds", "Timings of each request").mandatory();
constexpr int64_t kWideVocabulary = 262'144;

struct Draw {
  int32_t first = 0;
  int32_t kept = 0;
  double ms = 0;  // That the model took for the first.
};
using Draws = std::vector<Draw>;

// Notes what a model draws.
class Recorder final : public TokenSource {
 public:
  Recorder(std::unique_ptr<TokenSource> model, Draws& draws) : model_(std::move(model)), draws_(draws) {}

  [[nodiscard]] int64_t context() const override { return model_->context(); }
  [[nodiscard]] int64_t vocabulary() const override { return model_->vocabulary(); }
  std::optional<Start> start(std::span<const int32_t> prompt, const Sampling& sampling,
                             const std::function<bool()>& is_wanted) override {
    const auto begun = Clock::now();
    const Start start = model_->start(prompt, sampling, is_wanted).value();
    draws_ = {{start.token, start.token, ms_since(begun)}};
    return start;
  }
  int32_t next() override {
    const auto begun = Clock::now();
    const int32_t token = model_->next();
    return draws_.emplace_back(Draw{token, token, ms_since(begun)}).first;
  }
  std::span<float> logits() override { return model_->logits(); }
  int32_t redraw(const Sampling& sampling) override { return draws_.back().kept = model_->redraw(sampling); }

 private:
  std::unique_ptr<TokenSource> model_;
  Draws& draws_;
};

// Draws those again at no cost, with random logits that it copies in and out as a device's would be.
class Player final : public TokenSource {
 public:
  explicit Player(const Draws& draws) : draws_(draws), drawn_from_(kWideVocabulary) {
    std::mt19937 random(1);
    std::ranges::generate(drawn_from_, [&] { return std::normal_distribution<float>()(random); });
  }

  [[nodiscard]] int64_t context() const override { return 8192; }
  [[nodiscard]] int64_t vocabulary() const override { return kWideVocabulary; }
  std::optional<Start> start(std::span<const int32_t> /*prompt*/, const Sampling& /*sampling*/,
                             const std::function<bool()>& /*is_wanted*/) override {
    given_ = 0;
    return Start{next()};
  }
  int32_t next() override {
    logits_.clear();
    return draws_.at(given_++).first;
  }
  std::span<float> logits() override {
    if (logits_.empty()) {
      logits_ = drawn_from_;
      logits_[draws_[given_ - 1].kept] = 20;
    }
    return logits_;
  }
  int32_t redraw(const Sampling& /*sampling*/) override {
    sent_ = logits_;
    return draws_[given_ - 1].kept;
  }

 private:
  const Draws& draws_;
  size_t given_ = 0;
  std::vector<float> drawn_from_;
  std::vector<float> logits_;
  std::vector<float> sent_;
};

// It includes reading the prompt and the schema.
double ms_per_token(Chat& chat, const ChatRequest& request) {
  const auto start = Clock::now();
  const Reply reply = chat.answer(request, [](const ReplyPiece& /*piece*/) { return true; });
  return ms_since(start) / static_cast<double>(reply.reply_tokens);
}

void run(const Invocation& call) {
  const auto model = call.source->open_as<LanguageModel>(call.options);
  Runner runner(call.engine());
  Draws recorded;
  Draws played;
  Chat real(call.source->path, [&] { return std::make_unique<Recorder>(model->load(runner), recorded); });
  Chat wide(*call.options.text(kWide), [&] { return std::make_unique<Player>(played); });
  for (const io::Json& given : io::Json::read(*call.options.text(kCases)).items()) {
    ChatRequest masked = read_chat_request(given);
    ms_per_token(real, masked);  // Afterwards the prompt is in the cache.
    const Draws draws = recorded;
    masked.max_tokens = std::ssize(draws);
    ChatRequest plain = masked;
    plain.schema.reset();
    ChatRequest penalised = masked;
    penalised.repetition_penalty = 1.1F;
    penalised.min_p = 0.05F;
    Draws all_rejected = draws;
    for (Draw& draw : all_rejected) draw.first = 0;  // A special token.

    std::array<std::vector<double>, 6> times;
    const auto replay = [&](const Draws& script, const ChatRequest& request) {
      played = script;
      return ms_per_token(wide, request);
    };
    for (int64_t round = 0; round < *call.options.integer(kRounds); ++round) {
      times[0].push_back(ms_per_token(real, plain));
      times[1].push_back(ms_per_token(real, masked));
      double model_ms = 0;
      for (const Draw& draw : recorded) model_ms += draw.ms / static_cast<double>(recorded.size());
      times[5].push_back(1 - model_ms / times[1].back());
      times[2].push_back(replay(draws, masked));
      times[3].push_back(replay(all_rejected, masked));
      times[4].push_back(replay(draws, penalised));
    }
    const auto median = [&](size_t i) { return percentile(times.at(i), 50); };
    fmt::print(R"({{"tokens": {}, "rejected": {}, "plain_ms": {}, "masked_ms": {}, "host_ms": {}, "worst_ms": {}, )"
               R"("penalised_ms": {}, "share": {}}}{})",
               draws.size(), std::ranges::count_if(draws, [](const Draw& draw) { return draw.first != draw.kept; }),
               median(0), median(1), median(2), median(3), median(4), median(5), "\n");
  }
}

}  // namespace
}  // namespace tachy

int main(int argc, char** argv) {
  using namespace tachy;
  std::vector<std::string> arguments(argv, argv + argc);
  arguments.front() = "run";
  const OptionTable options = OptionTable{kCases, kWide, kRounds} + all_engine_options();
  return cli::run_program({{"run", "Times masked replies.", run, options, {Option::Use::load}, &chat::kTask}},
                          arguments);
}
