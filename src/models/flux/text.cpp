#include "models/flux/text.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "engine/qwen3_config.h"
#include "engine/settings.h"
#include "nn/axes.h"
#include "nn/transformer/attention.h"

namespace tachy::flux {
namespace {

constexpr int64_t kUsualRows = 512;
// FLUX.2 takes the rows after each third of the layers that it reads.
constexpr int64_t kTaken = 3;
constexpr int64_t kQwenLayers = 27;
constexpr int64_t kMistralLayers = 30;

constexpr nn::Qwen3Config kPublishedQwen{.vocabulary = 151'936,
                                         .layers = kQwenLayers,
                                         .width = 2560,
                                         .heads = 32,
                                         .kv_heads = 8,
                                         .head_dim = 128,
                                         .hidden = 9728};
constexpr nn::Qwen3Config kPublishedMistral{.vocabulary = 131'072,
                                            .layers = kMistralLayers,
                                            .width = 5120,
                                            .heads = 32,
                                            .kv_heads = 8,
                                            .head_dim = 128,
                                            .hidden = 32'768,
                                            .epsilon = 1e-5F,
                                            .theta = 1e9F};

nn::Qwen3Config read_mistral(const io::Json& json) {
  require(json, "FLUX.2 dev", {{"model_type", R"("mistral")"}, {"hidden_act", R"("silu")"}});
  if (size_or(json, "sliding_window", kUsualRows, INT32_MAX) < kUsualRows) {
    throw json["sliding_window"].unexpected(fmt::format("null, or at least a prompt's {} tokens", kUsualRows));
  }
  const int64_t width = size_or(json, "hidden_size", 4096);
  const int64_t heads = size_or(json, "num_attention_heads", 32, 1024);
  const nn::Qwen3Config config{.vocabulary = size_or(json, "vocab_size", 32'000, nn::kWholeFloats),
                               .layers = size_or(json, "num_hidden_layers", 32, 512),
                               .width = width,
                               .heads = heads,
                               .kv_heads = size_or(json, "num_key_value_heads", 8),
                               .head_dim = size_or(json, "head_dim", width / heads, 512),
                               .hidden = size_or(json, "intermediate_size", 14'336),
                               .epsilon = number_or(json, "rms_norm_eps", 1e-6F),
                               .theta = plain_rope_theta(json, "FLUX.2 dev")};
  if (heads % config.kv_heads != 0) throw json["num_key_value_heads"].unexpected("a divisor of num_attention_heads");
  if (config.head_dim < 2 || config.head_dim % 2 != 0) throw json["head_dim"].unexpected("an even number");
  return config;
}

TextConfig read_language_model(const io::Json& file, Family family) {
  const bool is_klein = family == Family::klein;
  name_among(file["model_type"], {is_klein ? "qwen3" : "mistral3"});
  const io::Json json = is_klein ? file : file["text_config"];
  nn::Qwen3Config language = is_klein ? read_qwen3_config(json) : read_mistral(json);
  const int64_t read = is_klein ? kQwenLayers : kMistralLayers;
  // The reference would norm the rows after the very last layer.
  if (language.layers <= read) {
    throw json["num_hidden_layers"].unexpected(fmt::format("more than the {} that FLUX.2 reads", read));
  }
  language.layers = read;
  return {.family = family, .rows = kUsualRows, .language = language};
}

// Padding on the right sees the whole prompt, and no padding. On the left it sees nothing, for which torch's
// `scaled_dot_product_attention` gives zeros.
Value encode_language(Value tokens, const nn::Weights& w, const TextConfig& config) {
  Graph& graph = tokens.graph();
  const nn::Qwen3Config& c = config.language;
  const bool is_mistral = config.family == Family::flux2_dev;
  const Value count = graph.input(kTokenCount, DType::i32, {1});
  const Graph::Scope scope(graph, is_mistral ? "mistral" : "qwen");
  const int64_t rows = tokens.dim(1);
  const Value positions = nn::range(graph, rows);
  Value mask = nn::band(graph, rows, rows, rows, 0) + log(less(positions, count));
  const Value column = reshape(positions, {1, rows, 1});

  nn::DecoderLayer layer = c.layer();
  std::optional<Value> sees;
  if (is_mistral) {
    layer.names = {};
    const Value padding = graph.input(kLeftPadding, DType::i32, {1});
    sees = logical_not(less(column, padding));
    mask = mask + log(logical_not(less(positions, padding) * *sees));  // Every query must keep a key.
  }
  const Scores scores{.scale = 1 / std::sqrt(static_cast<float>(c.head_dim)), .bias = mask};
  const auto attend = [&](Value queries, const std::optional<KeyValues>& own, Value) {
    const Value attended = attention(queries, *own, c.head_dim, scores);
    return sees ? attended * *sees : attended;
  };

  auto [rotary, x] = [&] {
    const Graph::Scope inner(graph, "embedding");
    return std::pair{nn::Rotary(column, nn::rotary_frequencies(c.head_dim, c.theta)),
                     gather(nn::qwen3_embeddings(w, c), tokens)};
  }();
  std::vector<Value> taken;
  for (int64_t i = 0; i < c.layers; ++i) {
    x = nn::decoder_layer(x, w / "layers" / i, layer, rotary, attend);
    if ((i + 1) % (c.layers / kTaken) == 0) taken.push_back(x);
  }
  return concat(taken, -1);
}

}  // namespace

int64_t TextConfig::width() const { return family == Family::flux1 ? t5.width : kTaken * language.width; }

int64_t TextConfig::pooled_width() const { return family == Family::flux1 ? clip.width : 0; }

TextConfig read_text_config(const std::filesystem::path& folder, Family family) {
  const io::Json first = io::Json::read(folder / "text_encoder/config.json");
  if (family != Family::flux1) return read_language_model(first, family);
  return {family, kUsualRows, read_clip_config(first),
          read_t5_config(io::Json::read(folder / "text_encoder_2/config.json"))};
}

TextConfig published_text(Family family) {
  if (family != Family::flux1) {
    return {
        .family = family, .rows = kUsualRows, .language = family == Family::klein ? kPublishedQwen : kPublishedMistral};
  }
  return {.family = family,
          .rows = kUsualRows,
          .clip = {.vocabulary = 49'408,
                   .rows = 77,
                   .layers = 12,
                   .width = 768,
                   .heads = 12,
                   .hidden = 3072,
                   .epsilon = 1e-5F,
                   .quick_gelu = true},
          .t5 = {.vocabulary = 32'128,
                 .layers = 24,
                 .width = 4096,
                 .heads = 64,
                 .head_dim = 64,
                 .hidden = 10'240,
                 .epsilon = 1e-6F,
                 .buckets = 32,
                 .farthest = 128}};
}

std::string usual_text_name(const std::string& name) {
  using Spelling = std::pair<std::string_view, std::string_view>;
  for (const auto& [theirs, ours] : {Spelling{"text_encoder.text_model.", "text_encoder."},
                                     {"text_encoder.language_model.", "text_encoder."},
                                     {"text_encoder.model.language_model.", "text_encoder.model."}}) {
    if (name.starts_with(theirs)) return std::string(ours) + name.substr(theirs.size());
  }
  return name;
}

bool is_unused_text(const TextConfig& config, const std::string& name) {
  if (name == kTextTies.begin()->second) return true;
  const auto is_among = [&](std::initializer_list<const char*> parts) {
    return std::ranges::any_of(parts, [&](const char* part) { return name.starts_with(part); });
  };
  if (config.family == Family::flux1) {
    return is_among({"text_encoder.embeddings.position_ids", "text_encoder.text_projection.", "text_encoder_2.decoder.",
                     "text_encoder_2.lm_head."});
  }
  constexpr std::string_view kLayers = "text_encoder.model.layers.";
  if (!name.starts_with(kLayers)) {
    return is_among({"text_encoder.model.norm.", "text_encoder.lm_head.", "text_encoder.vision_tower.",
                     "text_encoder.model.vision_tower.", "text_encoder.multi_modal_projector.",
                     "text_encoder.model.multi_modal_projector."});
  }
  int64_t layer = 0;
  std::from_chars(name.data() + kLayers.size(), name.data() + name.size(), layer);
  return layer >= config.language.layers || name.ends_with(".inv_freq");
}

Prompt encode_prompt(Graph& graph, nn::WeightSource& source, const TextConfig& config) {
  const nn::Weights w(graph, source);
  const Value tokens = graph.input(kTokens, DType::i32, {1, config.rows});
  if (config.family != Family::flux1) return {encode_language(tokens, w / "text_encoder.model", config)};
  const Value clip_tokens = graph.input(kClipTokens, DType::i32, {1, config.clip.rows});
  return {encode_t5(tokens, w / "text_encoder_2", config.t5),
          nn::clip_text(clip_tokens, w / "text_encoder", config.clip, graph.input(kPooledRow, DType::i32, {1, 1}))};
}

}  // namespace tachy::flux
