// The layer of a vision transformer, and of CLIP: attention among the tokens, then an MLP, each behind a layer norm.
#pragma once

#include <optional>
#include <string>

#include "graph/ops.h"
#include "nn/weights.h"

namespace tachy::nn {

// A model's sizes, and what its checkpoints call a layer's weights: by default, what CLIP's and SigLIP's do. A `scale`
// multiplies each column of a branch.
struct EncoderLayer {
  struct Attention {
    int64_t head_dim = 0;
    std::string norm = "layer_norm1";
    std::string queries = "self_attn.q_proj";
    std::string keys = "self_attn.k_proj";
    std::string values = "self_attn.v_proj";
    std::string out = "self_attn.out_proj";
    std::optional<std::string> scale;
    std::optional<Value> bias;         // Of the scores.
    std::optional<std::string> fused;  // One layer that makes the queries, the keys and the values, in place of three.
  };
  struct Mlp {
    int64_t hidden = 0;
    Fn activation{};
    std::string norm = "layer_norm2";
    std::string up = "mlp.fc1";
    std::string down = "mlp.fc2";
    std::optional<std::string> scale;
    float sharpness = 1;  // The activation is f(sharpness x) / sharpness.
    bool gated = false;   // If so, `up` makes the gates and then what they multiply.
  };

  float epsilon = 0;
  Attention attention;
  Mlp mlp;
};

// x: [images, tokens, width].
Value encoder_layer(Value x, const Weights& w, const EncoderLayer& layer);

}  // namespace tachy::nn
