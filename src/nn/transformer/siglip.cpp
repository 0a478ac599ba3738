#include "nn/transformer/siglip.h"

#include "core/error.h"
#include "nn/layers.h"
#include "nn/transformer/encoder.h"

namespace tachy::nn {
namespace {

// The table's row or column in which a patch begins. It rounds as transformers does, which decides ties.
int64_t cell_of(int64_t patch, int64_t patches, int64_t cells) {
  const float fraction = static_cast<float>(patch) * (1 / static_cast<float>(patches));
  const double step = 1 / static_cast<double>(cells);
  int64_t cell = 0;
  while (cell + 1 < cells && static_cast<float>(step + step * static_cast<double>(cell)) <= fraction) ++cell;
  return cell;
}

Value stretched(Value table, int64_t cells, int64_t patches) {
  std::vector<int32_t> rows(patches * patches);
  for (int64_t i = 0; i < patches * patches; ++i) {
    rows[i] = static_cast<int32_t>(cell_of(i / patches, patches, cells) * cells + cell_of(i % patches, patches, cells));
  }
  return gather(table, table.graph().tensor(fmt::format("{} cells over {} patches", cells, patches),
                                            HostTensor::from(DType::i32, {patches * patches}, std::move(rows))));
}

}  // namespace

Value siglip(Value images, const Weights& w, const SiglipConfig& c) {
  if (c.heads < 1 || c.width % c.heads != 0)
    throw Error("SigLIP's width of {} is not {} whole heads", c.width, c.heads);
  const EncoderLayer layer{.epsilon = c.epsilon,
                           .attention = {.head_dim = c.width / c.heads},
                           .mlp = {.hidden = c.hidden, .activation = c.activation}};
  Value x = embed_patches(images, w / "embeddings.patch_embedding", c.patch, c.width);
  const int64_t side = c.table_side;
  const Value table = (w / "embeddings.position_embedding").weight({side > 0 ? side * side : x.dim(1), c.width});
  x = x + (side > 0 ? stretched(table, side, images.dim(1) / c.patch) : table);
  for (int64_t i = 0; i < c.depth; ++i) {
    x = encoder_layer(x, w / "encoder.layers" / i, layer);
    x.graph().tap("vision." + std::to_string(i), x);
  }
  return layer_norm(x, w / "post_layernorm", c.epsilon);
}

}  // namespace tachy::nn
