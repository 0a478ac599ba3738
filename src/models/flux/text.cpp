#include "models/flux/text.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "engine/settings.h"
#include "models/decoder/decoder.h"
#include "nn/axes.h"
#include "nn/transformer/attention.h"

namespace tachy::flux {
namespace {

constexpr int64_t kUsualRows = 512;
// klein takes the rows after so many of Qwen3's layers. The later ones are left out of its config.
constexpr std::array<int64_t, 3> kTakenAfter{9, 18, 27};

constexpr auto kPublishedQwen = R"({
    "model_type": "qwen3", "vocab_size": 151936, "max_position_embeddings": 40960, "num_hidden_layers": 36,
    "hidden_size": 2560, "intermediate_size": 9728, "num_attention_heads": 32, "num_key_value_heads": 8,
    "head_dim": 128, "rope_theta": 1e6})";

TextConfig klein_text(const io::Json& json) {
  name_among(json["model_type"], {"qwen3"});
  decoder::Config qwen = decoder::read_config(json);
  // The reference would norm the rows after the very last layer.
  if (std::ssize(qwen.layers) <= kTakenAfter.back()) {
    throw json["num_hidden_layers"].unexpected(fmt::format("more than the {} that klein reads", kTakenAfter.back()));
  }
  qwen.layers.resize(kTakenAfter.back());
  if (std::ranges::any_of(qwen.layers, [](const decoder::Layer& layer) { return layer.window.has_value(); })) {
    throw json["sliding_window"].unexpected("null, as klein's encoder has no windows");
  }
  return {.family = Family::klein, .rows = kUsualRows, .qwen = std::move(qwen)};
}

// Padding sees the whole prompt, and no padding.
Value encode_qwen(Value tokens, Value count, const nn::Weights& w, const decoder::Config& config) {
  Graph& graph = tokens.graph();
  const Graph::Scope scope(graph, "qwen");
  const int64_t rows = tokens.dim(1);
  const Value positions = nn::range(graph, rows);
  const Value mask = nn::band(graph, rows, rows, rows, 0) + log(less(positions, count));
  const std::vector<Value> all = decoder::hidden_states(tokens, reshape(positions, {1, rows, 1}), mask, w, config);
  std::vector<Value> taken(kTakenAfter.size());
  std::ranges::transform(kTakenAfter, taken.begin(), [&](int64_t layers) { return all.at(layers - 1); });
  return concat(taken, -1);
}

}  // namespace

int64_t TextConfig::width() const { return family == Family::klein ? std::ssize(kTakenAfter) * qwen.width : t5.width; }

int64_t TextConfig::pooled_width() const { return family == Family::klein ? 0 : clip.width; }

TextConfig read_text_config(const std::filesystem::path& folder, Family family) {
  const io::Json first = io::Json::read(folder / "text_encoder/config.json");
  if (family == Family::klein) return klein_text(first);
  return {family, kUsualRows, read_clip_config(first),
          read_t5_config(io::Json::read(folder / "text_encoder_2/config.json"))};
}

TextConfig published_text(Family family) {
  if (family == Family::klein) return klein_text(io::Json::parse(kPublishedQwen, "Qwen3-4B"));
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
  constexpr std::string_view kOlderClip = "text_encoder.text_model.";
  return name.starts_with(kOlderClip) ? "text_encoder." + name.substr(kOlderClip.size()) : name;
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
  if (!name.starts_with(kLayers)) return is_among({"text_encoder.model.norm.", "text_encoder.lm_head."});
  size_t layer = 0;
  std::from_chars(name.data() + kLayers.size(), name.data() + name.size(), layer);
  return layer >= config.qwen.layers.size() || name.ends_with(".inv_freq");
}

Prompt encode_prompt(Graph& graph, nn::WeightSource& source, const TextConfig& config) {
  const nn::Weights w(graph, source);
  const Value tokens = graph.input(kTokens, DType::i32, {1, config.rows});
  if (config.family == Family::klein) {
    return {encode_qwen(tokens, graph.input(kTokenCount, DType::i32, {1}), w / "text_encoder.model", config.qwen)};
  }
  const Value clip_tokens = graph.input(kClipTokens, DType::i32, {1, config.clip.rows});
  return {encode_t5(tokens, w / "text_encoder_2", config.t5),
          nn::clip_text(clip_tokens, w / "text_encoder", config.clip, graph.input(kPooledRow, DType::i32, {1, 1}))};
}

}  // namespace tachy::flux
