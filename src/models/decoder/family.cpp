#include "models/decoder/family.h"
#include <algorithm>

#include <fmt/ranges.h>

#include <bit>

#include "graph/routines.h"
#include "models/decoder/decoder.h"
#include "models/decoder/weights.h"

namespace tachy::decoder {
namespace {

constexpr int64_t kUsualContext = 8192;
// Kernels are tiled for a bound on the rows, and serve a run of an eighth of that fairly well.
constexpr std::array<int64_t, 4> kRuns{1, 64, 512, 4096};

CacheOptions cache_options(const Config& config, const DecoderOptions& options) {
  const int64_t context = options.context.value_or(std::min(config.context, kUsualContext));
  if (context < 2 || context > config.context) {
    throw Error("the context is {}; expected 2 to {} tokens, the model's own limit", context, config.context);
  }
  const float bits = options.kv_bits;
  const auto is_uncodable = [](const Layer& layer) {
    return !layer.window && (layer.head_dim < 32 || !std::has_single_bit(static_cast<uint64_t>(layer.head_dim)));
  };
  if (const auto layer = std::ranges::find_if(config.layers, is_uncodable); bits > 0 && layer != config.layers.end()) {
    throw Error("heads of {} columns cannot be quantised; expected a power of two from 32 on. Leave out --kv-bits",
                layer->head_dim);
  }
  return {context, options.longest_run.value_or(kRuns.back()), static_cast<int>(bits),
          static_cast<int>(std::ceil(bits))};
}

std::vector<int64_t> runs_within(const CacheOptions& caches) {
  const int64_t longest = std::min(caches.longest_run, caches.context);
  std::vector<int64_t> runs;
  std::ranges::copy_if(kRuns, std::back_inserter(runs), [&](int64_t rows) { return rows < longest; });
  runs.push_back(longest);
  return runs;
}

Tokens add_inputs(Graph& graph, int64_t rows) {
  Tokens tokens{graph.input("tokens", DType::i32, {1, rows, 1}), graph.input("positions", DType::i32, {1, rows, 1}),
                graph.input("first", DType::i32, {1})};
  const Value count = graph.input("count", DType::i32, {1});
  if (rows == 1) return tokens;
  return {with_length(tokens.ids, count), with_length(tokens.positions, count), tokens.first};
}

// Throws unless the folder holds exactly the model's tensors.
std::unique_ptr<Checkpoint> read_checkpoint(const std::filesystem::path& folder, Config& config) {
  std::unique_ptr<Checkpoint> weights = read_weights(folder, config);
  weights->check_against(
      [&](Graph& graph) { logits(add_inputs(graph, 1), *weights, config, {.context = 1, .longest_run = 1}); });
  return weights;
}

class Adapter final : public LanguageModel {
 public:
  Adapter(const Source& source, const Options& options)
      : LanguageModel(source.path, options),
        config_(source.is_preset() ? find_preset(source.name, options.integer(kLayers)).value()
                                   : read_config(io::Json::read(source.path / "config.json"))) {
    // Norms' weights near 1 keep attention sharp, so tokens stay apart and spread over the experts.
    weights_ = std::make_unique<nn::RandomWeights>(1, 1);
    if (!source.is_preset()) weights_ = read_checkpoint(source.path, config_);
  }

  DecoderGraph graph(const DecoderOptions& options) override { return decoder_graph(*weights_, config_, options); }
  [[nodiscard]] Sizes sizes() const override {
    return {config_.context, std::ssize(config_.layers), config_.mixture.has_value()};
  }
  std::vector<std::string> describe(const Reporter& /*reporter*/) override {
    return {fmt::format("decoder    {} layers, {} wide, {} experts", config_.layers.size(), config_.width,
                        config_.mixture ? config_.mixture->experts : 0),
            fmt::format("context    at most {} tokens, from a vocabulary of {}", config_.context, config_.vocabulary)};
  }

 private:
  Config config_;
  std::unique_ptr<nn::WeightSource> weights_;
};

bool recognises(const std::filesystem::path& path) { return is_model_type(model_type(path)); }

}  // namespace

const tachy::Family kFamily{
    "Gemma 4, Qwen3 and Llama", chat::kTask, recognises, open<Adapter>, {kPresetNames.begin(), kPresetNames.end()}};

DecoderGraph decoder_graph(nn::WeightSource& weights, const Config& config, const DecoderOptions& options) {
  const CacheOptions caches = cache_options(config, options);
  const std::vector<int64_t> runs = runs_within(caches);
  const auto write = [=, &weights] {
    Graph graph(options.taps);
    for (const int64_t rows : runs) {
      graph.begin_entry(rows == 1 ? "decode" : fmt::format("prefill {}", rows));
      const Value scores = logits(add_inputs(graph, rows), weights, config, caches);
      if (rows > 1) continue;
      const Graph::Scope scope(graph, "head");
      const Value settings = graph.input("sampling", DType::f32, {3});
      graph.output("token", sample(scores, settings, graph.input("seed", DType::i32, {1})));
    }
    if (options.scores) {
      graph.begin_entry("score");
      graph.output("logits", logits(add_inputs(graph, runs.back()), weights, config, caches));
    }
    return graph;
  };
  const std::string key = fmt::format("{} {} {} {} {}", caches.context, caches.longest_run, options.kv_bits,
                                      options.scores, fmt::join(options.taps, ","));
  DecoderGraph result{{&weights, write, key}, caches.context, config.vocabulary, runs};
  for (const Layer& layer : config.layers) {
    if (layer.window) result.rings.push_back({*layer.window, caches.capacity(layer)});
  }
  return result;
}

}  // namespace tachy::decoder
