// Made-up tokens for a language model. A timed request is one decoded token, from ids on the host to ids on the host.
#include <numeric>
#include <random>
#include <set>

#include "core/percentile.h"
#include "plan/cost.h"
#include "tasks/chat/language_model.h"

namespace tachy {
namespace {

constexpr auto kFor = Option::Use::workload;
constexpr auto kCached = Option::integer("cached", "Cache length when decoding (default: 1024)", 1, 1 << 20).in(kFor);
constexpr auto kPrefill = Option::integer("prefill", "Tokens of a prompt (default: 4096)", 1, 1 << 20).in(kFor);

constexpr size_t kPrompts = 3;
constexpr Sampling kGemmasSampling{.temperature = 1, .top_k = 64, .top_p = 0.95F};

class TokenWorkload final : public Workload {
 public:
  TokenWorkload(LanguageModel& model, const Options& options, Purpose purpose)
      : cached_(options.integer(kCached).value_or(1024)),
        prefill_(options.integer(kPrefill).value_or(4096)),
        sizes_(model.sizes()),
        options_(model.decoder_options()) {
    const bool is_timed = purpose == Purpose::timing;
    const int64_t needed =
        std::max(prefill_, cached_ + (is_timed ? options.integer(kRequests).value_or(requests) : 1)) + 1;
    if (const int64_t limit = options_.context.value_or(sizes_.context); needed > limit) {
      throw Error("this takes a context of {} tokens, and the limit is {}; lower --prefill, --cached or --requests",
                  needed, limit);
    }
    options_.context = options_.context.value_or(needed);
    // Tokens grow alike with depth, so this is the last layer whose experts a prompt needs.
    if (is_timed && sizes_.has_experts && sizes_.layers > 1)
      options_.taps = {fmt::format("experts.{}", sizes_.layers - 2)};
    graph_ = model.graph(options_);
    blueprint = graph_.blueprint;
  }

  // A prompt's first run, at each length up to the prompt's; then a token after the cached ones.
  void tour(Runner& runner) override {
    for (const int64_t rows : graph_.runs) {
      if (rows > 1) TokenStream(graph_, runner).append(tokens(std::min(rows, prefill_)));
      if (rows >= prefill_) break;
    }
    restart(runner);
  }

  [[nodiscard]] int64_t positions(size_t entry) const override {
    return entry == 0 ? cached_ : std::min(graph_.runs[entry], prefill_) / 2;
  }

  void restart(Runner& runner) override { start(tokens(cached_), runner); }

  Job next() override {
    return [this](Runner& /*runner*/, const Variation& /*variation*/) {
      stream_->next();
      return Output{};
    };
  }

  Figures figures(const std::vector<double>& sorted_ms, Runner& runner) override {
    std::vector<double> prompts_ms(kPrompts);
    std::ranges::generate(prompts_ms, [&] { return start(tokens(prefill_), runner); });
    const double prefill_ms = percentile(prompts_ms, 50);
    const std::vector<Step>& steps = runner.entries().front().steps;
    double bytes = 0;
    for (const Step& step : steps) bytes += cost(step, cached_).bytes;
    const auto per_second = [](int64_t count, double ms) { return 1e3 * static_cast<double>(count) / ms; };
    Figures figures{
        {"kv_bits", double{options_.kv_bits}},
        {"layers", sizes_.layers},
        {"cached_tokens", cached_},
        {"decode_tokens_per_s", per_second(std::ssize(sorted_ms), std::reduce(sorted_ms.begin(), sorted_ms.end()))},
        {"decode_p50_ms", percentile(sorted_ms, 50)},
        {"decode_p99_ms", percentile(sorted_ms, 99)},
        {"bytes_per_token", static_cast<int64_t>(std::llround(bytes))},
        {"prefill_tokens", prefill_},
        {"prefill_tokens_per_s", per_second(prefill_, prefill_ms)},
        {"prefill_ms", prefill_ms},
        {"steps_per_token", std::ssize(steps)}};
    if (runner.engine().is_on_gpu()) {
      figures.emplace_back("ceiling_tokens_per_s", per_second(1, bytes / cuda::copy_bytes_per_ms()));
    }
    for (const std::string& tap : options_.taps) figures.emplace_back("experts_used", experts_used(tap, runner));
    return figures;
  }

 private:
  std::vector<int32_t> tokens(int64_t count) {
    std::vector<int32_t> ids(count);
    std::ranges::generate(ids, [&] { return static_cast<int32_t>(random_() % graph_.vocabulary); });
    return ids;
  }

  // From empty caches to the first drawn token. Returns the milliseconds that it took.
  double start(std::span<const int32_t> prompt, Runner& runner) {
    stream_.emplace(graph_, runner);
    const auto begun = Clock::now();
    stream_->start(prompt, kGemmasSampling, [] { return true; });
    return ms_since(begun);
  }

  // How many a prompt's first run chooses in the tapped layer.
  int64_t experts_used(const std::string& tap, Runner& runner) {
    const int64_t rows = std::min(prefill_, graph_.runs.back());
    const Ports ports = runner.ports(TokenStream(graph_, runner).append(tokens(rows)));
    std::vector<int32_t> choices(rows * ports.entry.outputs.at(tap).shape.back());
    ports.read(tap, std::span(choices));
    return std::ssize(std::set(choices.begin(), choices.end()));
  }

  int64_t cached_;
  int64_t prefill_;
  LanguageModel::Sizes sizes_;
  DecoderOptions options_;
  DecoderGraph graph_;
  std::optional<TokenStream> stream_;
  std::mt19937 random_{1};  // NOLINT(*-msc51-cpp, *-random-generator-seed)
};

}  // namespace

OptionTable chat::workload_options() { return {kCached, kPrefill, kLayers}; }

std::unique_ptr<Workload> LanguageModel::workload(Workload::Purpose purpose) {
  return std::make_unique<TokenWorkload>(*this, options_, purpose);
}

}  // namespace tachy
