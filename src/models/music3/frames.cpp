#include "models/music3/frames.h"

#include <cmath>

#include "nn/activations.h"
#include "nn/axes.h"
#include "nn/guided_pair.h"
#include "nn/layers.h"

namespace tachy::music3 {
namespace {

using nn::Weights;

constexpr nn::GuidedDraw kSemanticDraw{.scale = 1.5F, .top_k = 50, .ranks_unguided = true};
constexpr nn::GuidedDraw kResidualDraw{.scale = 1.5F, .top_k = 50};
constexpr float kDepthEpsilon = 1e-6F;

Value element(Value list, int64_t index) { return slice(list, 0, index, index + 1); }
Value row_at(Value x, int64_t row) { return slice(x, 1, row, row + 1); }

Value token_table(const Weights& w, const Config& c) {
  return nn::qwen3_embeddings(w / "language_model.model", c.language);
}

// The residual codebooks' embeddings, one below the other.
Value residual_table(const Weights& w, const Config& c) {
  return (w / "rvq_depth_decoder.audio_embeddings").weight({(c.depth.codebooks - 1) * c.depth.codes, c.language.width});
}

Value residual_row(Value table, int64_t index, Value code, const Config& c) {
  return choose(slice(table, 0, index * c.depth.codes, (index + 1) * c.depth.codes), code);
}

Value embed_frame(const LastFrame& frame, const Weights& w, const Config& c) {
  const Graph::Scope scope(frame.token.graph(), "embedding");
  Value x = gather(token_table(w, c), frame.token) * element(frame.shares, 0);
  for (int64_t i = 0; i < frame.residual.dim(1); ++i) {
    x = x + residual_row(residual_table(w, c), i, slice(frame.residual, 1, i, i + 1), c) * element(frame.shares, 1);
  }
  return x;
}

// Of the semantic codes and the end alone, which are a twelfth of the head. The end's neighbours pad the row.
Value semantic_logits(Value hidden, const Weights& w, const Config& c) {
  constexpr int64_t kTail = 16;
  const Value head = (w / "language_model.lm_head").weight({c.language.vocabulary, c.language.width});
  const Value rows = concat(
      {slice(head, 0, kFirstCode, kFirstCode + kSemanticCodes), slice(head, 0, kAudioEnd, kAudioEnd + kTail)}, 0);
  const Value product = matmul(hidden, rows);
  return product + less(hidden.graph().scalar(kEndCode), nn::range(hidden.graph(), rows.dim(0))) * nn::kRuledOut;
}

// Its few rows cost no more than one, as the time goes into reading the weights. So it keeps no cache.
Value depth_decoder(Value x, Value zeros, const Weights& w, const DepthConfig& c) {
  const int64_t width = x.dim(-1);
  const int64_t head_dim = width / c.heads;
  const auto scale = static_cast<float>(1 / std::sqrt(head_dim));
  for (int64_t i = 0; i < c.layers; ++i) {
    const Weights layer = w / "layers" / i;
    const Value h = nn::rms_norm(x, layer / "input_layernorm", kDepthEpsilon);
    const Value queries = nn::project(h, layer / "attn.to_q", width);
    const KeyValues own{nn::project(h, layer / "attn.to_k", width), nn::project(h, layer / "attn.to_v", width)};
    const Value attended = causal_attention(queries, {own}, zeros, x.dim(1), head_dim, scale);
    x = x + nn::project(attended, layer / "attn.to_out", width);
    const Value normed = nn::rms_norm(x, layer / "post_attention_layernorm", kDepthEpsilon);
    x = x + nn::gated_mlp(normed, layer, c.hidden, Fn::silu);
  }
  return nn::rms_norm(x, w / "norm", kDepthEpsilon);
}

// Adds the residual codes to `codes`, which holds the semantic one. Code i is drawn from row i of the result.
Value draw_residual_codes(Value hidden, std::vector<Value>& codes, const Draws& draws, const Weights& all,
                          const Config& c) {
  const Graph::Scope scope(hidden.graph(), "depth");
  const Weights w = all / "rvq_depth_decoder";
  const int64_t width = c.language.width;
  const Value positions = (w / "pos_embedding").weight({c.depth.positions, width});
  const Value projected = nn::project(cast(residual_table(all, c), DType::f32), w / "projection", width);
  const auto index_of = [](Value code) { return reshape(code, {1, 1}); };

  const Value semantic_table = slice(token_table(all, c), 0, kFirstCode, kFirstCode + kSemanticCodes);
  Value x = concat({hidden, nn::for_pair(gather(semantic_table, index_of(codes[0])))}, 1);
  x = nn::project(x, w / "projection", width) + slice(positions, 0, 0, 2);
  for (int64_t i = 1;; ++i) {
    const Value rows = depth_decoder(x, draws.zeros, w, c.depth);
    const Value logits = row_at(nn::project(rows, w / "audio_heads" / (i - 1), c.depth.codes), i);
    codes.push_back(nn::draw(logits, kResidualDraw, element(draws.seeds, i), element(draws.given, i)));
    if (i + 1 == c.depth.codebooks) return rows;
    x = concat({x, nn::for_pair(residual_row(projected, i - 1, index_of(codes[i]), c)) + element(positions, i + 1)}, 1);
  }
}

// Of the first of the pair.
Value mix_hidden_rows(Value language, Value depth, const Weights& w) {
  const Value shares =
      nn::softmax(w.parameter("layer_weight_logits", {depth.dim(1)})) * w.parameter("layer_scale", {1});
  Value mixed = slice(language, 0, 0, 1) * element(shares, 0);
  for (int64_t i = 1; i < depth.dim(1); ++i) mixed = mixed + row_at(slice(depth, 0, 0, 1), i) * element(shares, i);
  return mixed;
}

// In one step, where `concat` would take one for each.
Value as_row(const std::vector<Value>& codes) {
  std::optional<Value> row;
  for (size_t i = 0; i < codes.size(); ++i) {
    std::vector<float> place(codes.size());
    place[i] = 1;
    const Value placed = codes[i] * nn::constant(codes[i].graph(), place);
    row = row ? *row + placed : placed;
  }
  return *row;
}

}  // namespace

void read_tokens(Value tokens, const nn::Continuation& at, const Weights& w, const Config& config) {
  nn::qwen3_continue(gather(token_table(w, config), tokens), at, w / "language_model.model", config.language);
}

Frame next_frame(const LastFrame& last, const nn::Continuation& at, const Draws& draws, const Weights& w,
                 const Config& config) {
  const Value hidden =
      nn::qwen3_continue(embed_frame(last, w, config), at, w / "language_model.model", config.language);
  const Graph::Scope scope(hidden.graph(), "codes");
  std::vector codes{
      nn::draw(semantic_logits(hidden, w, config), kSemanticDraw, element(draws.seeds, 0), element(draws.given, 0))};
  const Value depth = draw_residual_codes(hidden, codes, draws, w, config);
  const Value mixed = mix_hidden_rows(hidden, depth, w / "condition_encoder");
  return {as_row(codes), mixed};
}

}  // namespace tachy::music3
