#include "nn/transformer/paligemma.h"

#include <cmath>

#include "core/error.h"
#include "nn/layers.h"
#include "nn/transformer/siglip.h"

namespace tachy::nn::paligemma {

Value encode_images(Value images, const Weights& w, const Stack& vision, int64_t width, int64_t batch) {
  constexpr int64_t kVisionHeadDim = 72;
  if (vision.width % kVisionHeadDim != 0) {
    throw Error("SigLIP's width is {}; expected heads of {}", vision.width, kVisionHeadDim);
  }
  const Value x = siglip(images, w / "vision_tower.vision_model",
                         {vision.width, vision.hidden, vision.depth, vision.width / kVisionHeadDim, kPatch});
  return linear(reshape(x, {batch, row_count(x.shape()) / batch, vision.width}), w / "multi_modal_projector.linear",
                width);
}

Value embed(Value table, Value tokens) { return gather(table, tokens) * std::sqrt(static_cast<float>(table.dim(1))); }

Value norm(Value x, const Weights& w) { return rms(x, kEpsilon) * (w.weight({x.dim(-1)}) + 1); }

DecoderLayer layer(const Stack& stack) {
  return {.heads = 8,
          .kv_heads = 1,
          .hidden = stack.hidden,
          .activation = Fn::gelu_tanh,
          .norm = [](Value x, const Weights& w) { return Normed{norm(x, w)}; }};
}

Rotary rotary(Graph& graph, int64_t rows, int64_t head_dim, bool bf16_frequencies) {
  constexpr float kTheta = 10'000;
  return {graph, rows, head_dim, kTheta, bf16_frequencies};
}

}  // namespace tachy::nn::paligemma
