// The layer of Llama, Gemma and Qwen: rotary grouped-query attention, then a gated MLP, each behind an RMS norm.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "nn/transformer/rotary.h"

namespace tachy::nn {

// A branch's input, and what its output is multiplied by.
struct Normed {
  Value h;
  std::optional<Value> gate;
};

struct DecoderLayer {
  // What a checkpoint calls the attention's weights: by default, what Llama's does.
  struct Names {
    std::string norm = "input_layernorm";
    std::string queries = "self_attn.q_proj";
    std::string keys = "self_attn.k_proj";
    std::string values = "self_attn.v_proj";
    std::string out = "self_attn.o_proj";
    std::optional<std::string> query_norm, key_norm;  // Of each head, before it is rotated.
    std::optional<std::string> out_norm;              // Of the branch, before it is added.
  };

  int64_t heads = 0;
  int64_t kv_heads = 0;  // 0 if the layer makes no keys and values, but reads another's.
  int64_t hidden = 0;    // Of the MLP.
  Fn activation{};
  float epsilon = 0;
  Names names;
  std::function<Normed(Value x, const Weights& w)> norm;  // If set, it replaces `rms_norm` before both branches.
};

// Returns what the queries read. The model decides which keys they see: the layer's `own`, a prefix's or a cache's.
// `h` is the normed input, from which the queries and `own` were projected.
using Attend = std::function<Value(Value queries, const std::optional<KeyValues>& own, Value h)>;

// x: [batch, tokens, width].
Value decoder_layer(Value x, const Weights& w, const DecoderLayer& layer, const Rotary& rotary, const Attend& attend);
// Its first half, for a model with an MLP of another kind.
Value add_attention(Value x, const Weights& w, const DecoderLayer& layer, const Rotary& rotary, const Attend& attend);

}  // namespace tachy::nn
