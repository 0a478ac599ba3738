#include "models/pi0_fast/pi0_fast.h"

#include <fmt/core.h>

#include <cmath>

#include "nn/transformer/cache.h"

namespace tachy::pi0_fast {
namespace {

namespace paligemma = nn::paligemma;
using nn::Weights;

constexpr auto kLanguage = "model.language_model";

Value token_table(const Weights& w, const Config& c) {
  return (w / kLanguage / "embed_tokens").weight({c.vocabulary, c.language.width});
}

Value head(const Weights& w, const Config& c) { return (w / "lm_head").weight({c.vocabulary, c.language.width}); }

// Each layer's keys and values go into its cache, from row `first` on. A prefix attends only to itself.
enum class Part : uint8_t { prefix, reply };
Value gemma(Value x, Part part, const nn::Rotary& rotary, Value first, const Weights& w, const Config& c) {
  const int64_t head_dim = c.head_dim;
  for (int64_t i = 0; i < c.language.depth; ++i) {
    const auto attend = [&](Value queries, const std::optional<KeyValues>& own, Value) {
      const nn::KeyValueCache cache(fmt::format("layer {}", i), {c.context, c.context, head_dim}, *own, first);
      if (part == Part::prefix) return attention(queries, {*own}, head_dim);
      return cache.attend(queries, 1 / std::sqrt(static_cast<float>(head_dim)));
    };
    x = nn::decoder_layer(x, w / kLanguage / "layers" / i, paligemma::layer(c.language), rotary, attend);
  }
  return x;
}

Value encode_images(Value pixels, Value frames, const Weights& w, const Config& c) {
  const Graph::Scope scope(pixels.graph(), "vision");
  Value images = resize(pixels, frames, c.image_size, c.image_size, {(c.border + 1) / 2});
  for (const int64_t place : c.black_cameras) {
    const int64_t count = images.dim(0);
    if (place == 0 || place == count) {
      images = pad(images, 0, place == 0 ? 1 : 0, place == 0 ? 0 : 1);
    } else {
      images = concat({pad(slice(images, 0, 0, place), 0, 0, 1), slice(images, 0, place, count)}, 0);
    }
  }
  return paligemma::encode_images(images * 2 - 1, w / "model", c.vision, c.language.width, 1);
}

}  // namespace

void prefill(const Weights& w, Graph& graph, const Config& c, int64_t cameras, int64_t tokens, int64_t pixel_bytes) {
  const Value pixels = graph.input("pixels", DType::u8, {pixel_bytes});
  const Value images = encode_images(pixels, graph.input("frames", DType::i32, {cameras, 5}), w, c);
  const Graph::Scope scope(graph, "prefix");
  const Value text = paligemma::embed(token_table(w, c), graph.input("tokens", DType::i32, {1, tokens}));
  const Value x = concat({images, with_length(text, graph.input("token_count", DType::i32, {1}))}, 1);
  const nn::Rotary rotary = paligemma::rotary(graph, x.dim(1), c.head_dim, c.bf16_frequencies);
  gemma(x, Part::prefix, rotary, graph.input("first", DType::i32, {1}), w, c);
}

void decode(const Weights& w, Graph& graph, const Config& c) {
  const Graph::Scope scope(graph, "decode");
  const Value token = paligemma::embed(token_table(w, c), graph.input("token", DType::i32, {1, 1}));
  const nn::Rotary rotary = paligemma::rotary(graph, c.context, c.head_dim, c.bf16_frequencies)
                                .at(graph.input("position", DType::i32, {1, 1}));
  const Value x = gemma(token, Part::reply, rotary, graph.input("first", DType::i32, {1}), w, c);
  const Value scored = graph.tensor("lm_head rows", HostTensor::from(DType::i32, {std::ssize(c.scored)}, c.scored));
  graph.output("hidden", x);
  graph.output("logits", matmul(paligemma::norm(x, w / kLanguage / "norm"), gather(head(w, c), scored)));
}

void confirm(const Weights& w, Graph& graph, const Config& c) {
  constexpr int64_t kTile = 64;  // The matmul's epilogue can count so many, and then no logit is stored.
  const Graph::Scope scope(graph, "confirm");
  const Value count = graph.input("count", DType::i32, {1});
  const Value x = with_length(graph.input("hidden", DType::f32, {1, kConfirmed, c.language.width}), count);
  const Value best = with_length(graph.input("best", DType::f32, {1, kConfirmed, 1}), count);
  std::vector<float> flags(c.vocabulary, 1);
  for (const int32_t token : c.scored) flags.at(token) = 0;
  const Value unscored = graph.tensor("unscored", HostTensor::from(DType::f32, {c.vocabulary}, flags));
  const Value logits = matmul(paligemma::norm(x, w / kLanguage / "norm"), head(w, c));
  graph.output("rivals", reduce(Reduction::sum, reduce(Reduction::sum, less(best, logits) * unscored, kTile)));
}

}  // namespace tachy::pi0_fast
