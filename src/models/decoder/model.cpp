#include "models/decoder/model.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "engine/checks.h"
#include "engine/ports.h"
#include "graph/routines.h"

namespace tachy {
namespace {

constexpr int64_t kUsualContext = 8192;
// Kernels are tiled for a bound on the rows, and serve a run of an eighth of that fairly well.
constexpr std::array<int64_t, 4> kRuns{1, 64, 512, 4096};
// A run cannot be stopped, and longer ones gain a CPU nothing.
constexpr size_t kLongestOnCpu = 512;

decoder::CacheOptions cache_options(const decoder::Config& config, const LanguageOptions& language,
                                    const DecoderProbes& probes) {
  const int64_t context = language.context.value_or(std::min(config.context, kUsualContext));
  if (context < 2 || context > config.context) {
    throw Error("the context is {}; expected 2 to {} tokens, the model's own limit", context, config.context);
  }
  const float bits = language.kv_bits;
  if (bits != 0 && bits != 2 && bits != 3 && bits != 3.5F && bits != 4) {
    throw Error("the cache's bits are {}; expected 2, 3, 3.5 or 4", bits);
  }
  const auto is_uncodable = [](const decoder::Layer& layer) {
    return !layer.window && (layer.head_dim < 32 || !std::has_single_bit(static_cast<uint64_t>(layer.head_dim)));
  };
  if (const auto layer = std::ranges::find_if(config.layers, is_uncodable); bits > 0 && layer != config.layers.end()) {
    throw Error("heads of {} columns cannot be quantised; expected a power of two from 32 on. Leave out --kv-bits",
                layer->head_dim);
  }
  return {context, probes.longest_run.value_or(kRuns.back()), static_cast<int>(bits),
          static_cast<int>(std::ceil(bits))};
}

std::vector<int64_t> runs_within(const decoder::CacheOptions& caches) {
  const int64_t longest = std::min(caches.longest_run, caches.context);
  std::vector<int64_t> runs;
  std::ranges::copy_if(kRuns, std::back_inserter(runs), [&](int64_t rows) { return rows < longest; });
  runs.push_back(longest);
  return runs;
}

decoder::Tokens add_inputs(Graph& graph, int64_t rows) {
  decoder::Tokens tokens{graph.input("tokens", DType::i32, {1, rows, 1}),
                         graph.input("positions", DType::i32, {1, rows, 1}), graph.input("first", DType::i32, {1})};
  const Value count = graph.input("count", DType::i32, {1});
  if (rows == 1) return tokens;
  return {with_length(tokens.ids, count), with_length(tokens.positions, count), tokens.first};
}

Ports ports_of(const Engine& engine, size_t entry) { return {engine.plan().entries[entry], engine.executor()}; }

void check_sampling(const Sampling& sampling) {
  if (!(sampling.temperature >= 0) || std::isinf(sampling.temperature)) {
    throw Error("the temperature is {}; expected a finite number from 0 on", sampling.temperature);
  }
  if (sampling.top_k < 0) throw Error("top_k is {}; expected a count, or 0 for all", sampling.top_k);
  if (!(sampling.top_p >= 0) || sampling.top_p > 1) throw Error("top_p is {}; expected 0 to 1", sampling.top_p);
}

}  // namespace

Graph write_decoder_graph(nn::WeightSource& weights, const decoder::Config& config, const LanguageOptions& language,
                          const DecoderProbes& probes) {
  const decoder::CacheOptions caches = cache_options(config, language, probes);
  const std::vector<int64_t> runs = runs_within(caches);
  Graph graph(probes.taps);
  for (const int64_t rows : runs) {
    graph.begin_entry(rows == 1 ? "decode" : fmt::format("prefill {}", rows));
    const Value logits = decoder::logits(add_inputs(graph, rows), weights, config, caches);
    if (rows > 1) continue;
    const Graph::Scope scope(graph, "head");
    const Value settings = graph.input("sampling", DType::f32, {3});
    graph.output("token", sample(logits, settings, graph.input("seed", DType::i32, {1})));
  }
  if (probes.scores) {
    graph.begin_entry("score");
    graph.output("logits", decoder::logits(add_inputs(graph, runs.back()), weights, config, caches));
  }
  return graph;
}

DecoderModel::DecoderModel(nn::WeightSource& weights, const decoder::Config& config, const LanguageOptions& language,
                           const EngineOptions& options, const Progress& progress, const DecoderProbes& probes)
    : config_(config),
      caches_(cache_options(config, language, probes)),
      runs_(runs_within(caches_)),
      engine_([&] { return write_decoder_graph(weights, config, language, probes); }, for_weights(options, weights),
              progress) {}

std::optional<TokenSource::Start> DecoderModel::start(std::span<const int32_t> prompt, const Sampling& sampling,
                                                      const std::function<bool()>& is_wanted) {
  drawn_.reset();
  check_sampling(sampling);
  check(prompt, 1);
  sampling_ = sampling;
  // The last token goes the way of a drawn one, so that a run needs neither the head nor most of the last layer.
  const std::span before_last = prompt.first(prompt.size() - 1);
  rewind(std::ranges::mismatch(cached_, before_last).in1 - cached_.begin());
  const int64_t reused = std::ssize(cached_);
  while (cached_.size() < before_last.size()) {
    if (!is_wanted()) return std::nullopt;
    const std::span rest = before_last.subspan(cached_.size());
    append(engine_.is_on_gpu() ? rest : rest.first(std::min(rest.size(), kLongestOnCpu)));
  }
  return Start{draw_after(prompt.back()), reused};
}

int32_t DecoderModel::next() {
  if (!drawn_) throw Error("there is no prompt to continue");
  if (std::ssize(cached_) + 2 > context()) throw Error("the context of {} tokens is full", context());
  return draw_after(*std::exchange(drawn_, std::nullopt));
}

std::vector<float> DecoderModel::score(std::span<const int32_t> tokens, int64_t first) {
  check(tokens, 0);
  rewind(0);
  while (std::ssize(cached_) < first) append(tokens.first(first).subspan(cached_.size()));
  std::vector<float> logits((tokens.size() - first) * config_.vocabulary);
  for (std::span unwritten(logits); !unwritten.empty();) {
    const int64_t rows = std::min(runs_.back(), std::ssize(tokens) - std::ssize(cached_));
    run(runs_.size(), tokens.subspan(cached_.size(), rows));
    ports_of(engine_, runs_.size()).read("logits", unwritten.first(rows * config_.vocabulary));
    unwritten = unwritten.subspan(rows * config_.vocabulary);
  }
  return logits;
}

size_t DecoderModel::append(std::span<const int32_t> tokens) {
  const int64_t rows = std::min(std::ssize(tokens), runs_.back());
  const size_t entry = std::ranges::lower_bound(runs_, rows) - runs_.begin();
  run(entry, tokens.first(rows));
  return entry;
}

void DecoderModel::rewind(int64_t length) {
  drawn_.reset();
  const auto has_lost_window = [&](const decoder::Layer& layer) {
    return layer.window && std::max<int64_t>(length + 1 - *layer.window, 0) < furthest_ - caches_.capacity(layer);
  };
  cached_.resize(std::ranges::any_of(config_.layers, has_lost_window) ? 0 : length);
  if (cached_.empty()) furthest_ = 0;
}

void DecoderModel::check(std::span<const int32_t> tokens, int64_t room) const {
  if (tokens.empty()) throw Error("the prompt has no tokens; expected at least one");
  if (std::ssize(tokens) + room > context()) {
    throw Error("the prompt has {} tokens, and the context of {} leaves no room for a reply; raise --context",
                tokens.size(), context());
  }
  check_tokens(tokens, config_.vocabulary);
}

void DecoderModel::run(size_t entry, std::span<const int32_t> tokens) {
  std::vector<int32_t> positions(tokens.size());
  std::iota(positions.begin(), positions.end(), static_cast<int32_t>(cached_.size()));
  const Ports ports = ports_of(engine_, entry);
  ports.write("tokens", tokens);
  ports.write("positions", positions);
  ports.write("first", std::span(positions).first(1));
  ports.write("count", std::array{static_cast<int32_t>(tokens.size())});
  if (entry == 0) {
    const auto mixed = [](uint32_t seed, uint64_t word) { return random_bits(seed, static_cast<uint32_t>(word)); };
    const uint32_t seed = mixed(mixed(mixed(0, sampling_.seed >> 32), sampling_.seed), cached_.size());
    const auto most = static_cast<float>(std::min(sampling_.top_k, config_.vocabulary));
    ports.write("sampling", std::array{sampling_.temperature, most, sampling_.top_p});
    ports.write("seed", std::array{seed});
  }
  furthest_ = std::max(furthest_, std::ssize(cached_) + std::ssize(tokens));
  engine_.executor().run(entry);
  cached_.insert(cached_.end(), tokens.begin(), tokens.end());
}

int32_t DecoderModel::draw_after(int32_t token) {
  run(0, {&token, 1});
  ports_of(engine_, 0).read("token", std::span(&token, 1));
  if (token < 0) {
    rewind(0);
    throw Error("the model's logits are not finite; its weights may be damaged, or need a wider --precision");
  }
  drawn_ = token;
  return token;
}

}  // namespace tachy
