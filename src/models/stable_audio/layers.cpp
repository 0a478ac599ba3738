#include "models/stable_audio/layers.h"

#include "nn/axes.h"
#include "nn/layers.h"
#include "nn/transformer/pair_rows.h"
#include "nn/transformer/rotary.h"

namespace tachy::stable_audio {

Value project_part(Value h, Value stacked, int64_t part, int64_t width) {
  return matmul(h, slice(stacked, 0, part * width, (part + 1) * width));
}

Heads own_heads(Value h, const Weights& w, const LayerConfig& c, const HeadNorm& norm, Value frequencies) {
  const int64_t sets = c.is_differential ? 2 : 1;
  const Value stacked = (w / "to_qkv").weight({(2 * sets + 1) * c.width, c.width});
  const Value angles = reshape(nn::range(h.graph(), h.dim(1)), {h.dim(1), 1}) * frequencies;
  const auto spread = [&](Value row) {
    return tile(reshape(nn::pair_rows(reshape(row, {c.head_dim, 1}), c.turned), {c.head_dim}), c.width);
  };
  const auto turned = [&](int64_t part, const char* name) {
    const Value normed = norm(project_part(h, nn::pair_rows(stacked, c.turned), part, c.width), w / name, spread);
    return nn::rotate(normed, angles, c.head_dim, nn::Pairs::adjacent);
  };
  // diffusers stacks q, q₂, k, k₂, v, and Stability q, k, v, q₂, k₂.
  const bool is_sorted = c.layout == Layout::diffusers;
  Heads heads{.values = project_part(h, stacked, is_sorted ? 2 * sets : 2, c.width)};
  for (int64_t set = 0; set < sets; ++set) {
    heads.queries.push_back(turned(is_sorted ? set : 3 * set, "q_norm"));
    heads.keys.push_back(turned(is_sorted ? sets + set : 3 * set + 1, "k_norm"));
  }
  return heads;
}

Value attend(const Heads& heads, const Weights& w, const Attend& one_set) {
  Value mixed = one_set(heads.queries[0], {heads.keys[0], heads.values});
  if (heads.queries.size() == 2) mixed = mixed - one_set(heads.queries[1], {heads.keys[1], heads.values});
  return nn::project(mixed, w / "to_out", mixed.dim(-1));
}

Value gated_feed_forward(Value h, const Weights& w, const LayerConfig& c, Value (*activation)(Value)) {
  const Value stacked = (w / "proj_in").weight({2 * c.hidden, c.width});
  const Value biases = (w / "proj_in").bias(2 * c.hidden);
  const auto half = [&](int64_t part) {
    return project_part(h, stacked, part, c.hidden) + slice(biases, 0, part * c.hidden, (part + 1) * c.hidden);
  };
  const Value values = half(0);
  return nn::linear(values * activation(half(1)), w / "proj_out", c.width);
}

}  // namespace tachy::stable_audio
