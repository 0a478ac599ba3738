#include "models/stable_audio/transformer.h"

#include "nn/activations.h"
#include "nn/axes.h"
#include "nn/layers.h"

namespace tachy::stable_audio {
namespace {

// `dense` is `nn::linear` or `nn::project`.
Value two_layers(Value x, const Weights& w, int64_t hidden, int64_t width, decltype(nn::linear) dense) {
  return dense(silu(dense(x, w / 0, hidden)), w / 2, width);
}

HeadNorm rms_of_heads(const TransformerConfig& c) {
  return [&c](Value x, const Weights& w, const Spread& spread) {
    const Value gamma = spread(w.parameter("gamma", {c.layer.head_dim}));
    return nn::rms(x, c.head_epsilon, c.layer.head_dim) * gamma;
  };
}

// The normalised queries or keys of cross-attention, which are the first matrices of the stack.
std::vector<Value> cross_heads(Value h, Value stacked, const Weights& norm, const TransformerConfig& c) {
  const int64_t width = c.layer.width;
  std::vector<Value> sets(c.layer.is_differential ? 2 : 1);
  for (int64_t set = 0; set < std::ssize(sets); ++set) {
    sets[set] =
        rms_of_heads(c)(project_part(h, stacked, set, width), norm, [&](Value row) { return tile(row, width); });
  }
  return sets;
}

Value add_own_projection(Value x, const Weights& w) {
  return x + matmul(x, reshape(w.weight({x.dim(-1), x.dim(-1), 1}), {x.dim(-1), x.dim(-1)}));
}

// What a layer adds to the rows of latents when no audio is kept, so that its mask and its audio are zeros.
Value nothing_to_keep(int64_t rows, const Weights& w, const TransformerConfig& c) {
  const int64_t width = c.layer.width;
  const Value row = nn::linear(reshape(silu((w / 0).bias(width)), {1, width}), w / 2, width);
  Graph& graph = row.graph();
  const Value is_latent = less(graph.scalar(static_cast<float>(c.memory_tokens - 1)), nn::range(graph, rows));
  return choose(pad(row, 0, 1, 0), cast(is_latent, DType::i32));
}

// A row for each layer, of a scale, a shift and a gate for its attention and again for its MLP.
Value modulations(Value time, Value duration, const Weights& w, const TransformerConfig& c) {
  const Graph::Scope scope(time.graph(), "modulation");
  const int64_t width = c.layer.width;
  const Value both = two_layers(time, w / "to_timestep_embed", width, width, nn::linear) + duration;
  std::vector<Value> own(c.layers);
  for (int64_t i = 0; i < c.layers; ++i) {
    const Value row = (w / "transformer_blocks" / i).parameter("to_scale_shift_gate", {6 * width});
    own[i] = reshape(cast(row, DType::f32), {1, 1, 6 * width});
  }
  return two_layers(both, w / "global_cond_embedder", width, 6 * width, nn::linear) + concat(own, 1);
}

}  // namespace

Conditions embed_conditions(Value rows, Value duration, const Weights& w, const TransformerConfig& c) {
  const Graph::Scope scope(rows.graph(), "conditions");
  const int64_t width = c.layer.width;
  const int64_t sets = c.layer.is_differential ? 2 : 1;
  Conditions conditions{.duration = two_layers(duration, w / "to_global_embed", width, width, nn::project)};
  const Value h = two_layers(rows, w / "to_cond_embed", width, width, nn::project);
  for (int64_t i = 0; i < c.layers; ++i) {
    const Weights own = w / "transformer_blocks" / i / "cross_attn";
    const Value stacked = (own / "to_kv").weight({(sets + 1) * width, width});
    conditions.context.push_back(
        {.keys = cross_heads(h, stacked, own / "k_norm", c), .values = project_part(h, stacked, sets, width)});
  }
  return conditions;
}

Value velocity(const Step& step, const Conditions& conditions, const Weights& w, const TransformerConfig& c) {
  Graph& graph = step.latents.graph();
  const int64_t width = c.layer.width;
  const Value table = modulations(step.time, conditions.duration, w, c);
  const Value gates = nn::sigmoid(table * -1 + 1);
  const Value frequencies = (w / "rotary_pos_emb").parameter("inv_freq", {c.layer.turned / 2});
  const auto norm = [&](Value x, const Weights& own) {
    return nn::rms(x, c.epsilon) * own.parameter("gamma", {width});
  };
  const auto everywhere = [&](Value queries, const KeyValues& seen) {
    return attention(queries, {seen}, c.layer.head_dim);
  };

  Value x = nn::project(add_own_projection(step.latents, w / "preprocess_conv"), w / "proj_in", width);
  if (c.memory_tokens > 0) {
    const Value memory = cast(w.parameter("memory_tokens", {c.memory_tokens, width}), DType::f32);
    x = concat({reshape(memory, {1, c.memory_tokens, width}), x}, 1);
  }
  if (conditions.context[0].values.dim(0) == 2) x = concat({x, x}, 0);

  for (int64_t i = 0; i < c.layers; ++i) {
    const Weights own = w / "transformer_blocks" / i;
    const auto part = [&](Value all, int64_t at) {
      return slice(slice(all, 1, i, i + 1), 2, at * width, (at + 1) * width);
    };
    const auto modulated = [&](Value h, int64_t at) { return h * part(table, at) + h + part(table, at + 1); };
    {
      const Graph::Scope scope(graph, "attention");
      const Value h = modulated(norm(x, own / "pre_norm"), 0);
      Heads heads = own_heads(h, own / "self_attn", c.layer, rms_of_heads(c), frequencies);
      if (step.is_real) heads.values = heads.values * *step.is_real;
      x = x + attend(heads, own / "self_attn", everywhere) * part(gates, 2);
    }
    {
      const Graph::Scope scope(graph, "cross-attention");
      Heads heads = conditions.context[i];
      const Value stacked = (own / "cross_attn.to_q").weight({std::ssize(heads.keys) * width, width});
      heads.queries = cross_heads(norm(x, own / "cross_attend_norm"), stacked, own / "cross_attn.q_norm", c);
      x = x + attend(heads, own / "cross_attn", everywhere);
      if (c.inpaints) x = x + nothing_to_keep(x.dim(1), own / "to_local_embed", c);
    }
    const Graph::Scope scope(graph, "mlp");
    x = x + gated_feed_forward(modulated(norm(x, own / "ff_norm"), 3), own / "ff", c.layer, silu) * part(gates, 5);
  }
  x = nn::project(slice(x, 1, c.memory_tokens, x.dim(1)), w / "proj_out", c.channels);
  return add_own_projection(x, w / "postprocess_conv");
}

}  // namespace tachy::stable_audio
