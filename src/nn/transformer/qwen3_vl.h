// Qwen3-VL as a part of another model, for images. `w` is what transformers calls a `Qwen3VLModel`, with each "qkv" of
// its vision tower taken apart.
#pragma once

#include <array>
#include <vector>

#include "graph/graph.h"
#include "nn/weights.h"

namespace tachy::nn {

// A token stands for so many patches each way.
inline constexpr int64_t kQwenMerge = 2;

struct Stack {
  int64_t depth = 0;
  int64_t heads = 0;
  int64_t head_dim = 0;

  [[nodiscard]] int64_t width() const { return heads * head_dim; }
};

// The defaults are the 2B model's.
struct Qwen3VlConfig {
  Stack vision{24, 16, 64};
  int64_t vision_hidden = 4096;
  int64_t patch = 16;
  int64_t table_side = 48;                    // Of the square of learnt positions.
  std::vector<int64_t> deepstack{5, 11, 17};  // The vision layers that also feed the first text layers.

  Stack text{28, 16, 128};
  int64_t width = 2048;
  int64_t hidden = 6144;
  int64_t kv_heads = 8;
  int64_t vocabulary = 151936;
  float theta = 5e6;
  float epsilon = 1e-6F;
  std::array<int64_t, 2> spatial_pairs{20, 20};  // Of each head, that turn with an image's rows and columns.
};

// Its processor scales an image to whole tokens within these areas, and normalises it.
struct Qwen3VlProcessor {
  int64_t min_pixels = 1 << 16;
  int64_t max_pixels = 1 << 24;
  std::vector<float> mean{0.5F, 0.5F, 0.5F};
  std::vector<float> deviation{0.5F, 0.5F, 0.5F};
};

// All are [tokens of all images, width].
struct Qwen3VlImages {
  Value tokens;
  std::vector<Value> deepstack;
};
// Of normalised images [n, 3, height, width], whose sides are whole tokens.
Qwen3VlImages qwen3_vl_images(Value images, const Weights& w, const Qwen3VlConfig& c);

struct Qwen3VlRows {
  Value embeddings;  // [batch, rows, width], with the images' tokens in their places.
  Value positions;   // [batch, rows, 3]: time, and an image's row and column.
  Value start;       // An i32 input [batch] of zeros.
};
// What the first layers add to the images' rows.
struct Deepstack {
  std::vector<Value> features;
  Value sources;   // i32 [batch, rows]: each row's among the features.
  Value is_image;  // [batch, rows, 1]
};
// The last layer's output, before any norm. Attention is causal, so no true row sees padding that comes last.
Value qwen3_vl_layers(const Qwen3VlRows& rows, const Deepstack& deepstack, const Weights& w, const Qwen3VlConfig& c);

}  // namespace tachy::nn
