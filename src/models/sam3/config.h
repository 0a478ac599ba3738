// SAM3's sizes, and how it prepares an image. The defaults are the published model's.
#pragma once

#include <array>
#include <filesystem>
#include <set>

#include "io/image/resize.h"
#include "nn/transformer/clip.h"

namespace tachy::sam3 {

// A stack of transformer layers.
struct Stack {
  int64_t layers = 6;
  int64_t heads = 8;
  int64_t hidden = 2048;
  bool has_gelu = false;  // Or else ReLU.
};

struct Backbone {
  Stack stack{32, 16, 4736, true};
  int64_t width = 1024;
  int64_t side = 1008;  // Of an image, in pixels.
  int64_t patch = 14;
  int64_t table_side = 24;  // Of the learned positions, in patches.
  int64_t window = 24;
  std::set<int64_t> global_layers{7, 15, 23, 31};
  float epsilon = 1e-6F;
  float theta = 10'000;

  [[nodiscard]] int64_t grid() const { return side / patch; }
};

// A level becomes (level * factor - mean) / deviation.
struct Preprocessing {
  io::Filter filter = io::Filter::bilinear;
  float factor = 1.0F / 255;
  std::vector<float> mean{0.5F, 0.5F, 0.5F};
  std::vector<float> deviation{0.5F, 0.5F, 0.5F};
};

struct Config {
  Preprocessing preprocessing;
  Backbone backbone;
  nn::ClipConfig text{
      .vocabulary = 49'408, .rows = 32, .layers = 24, .width = 1024, .heads = 16, .hidden = 4096, .epsilon = 1e-5F};
  int64_t width = 256;  // Of everything after those two.
  Stack geometry{.layers = 3};
  Stack encoder;
  Stack decoder;
  int64_t roi_side = 7;
  int64_t queries = 200;
  int64_t mask_heads = 8;
};

// Of a folder that transformers saved, with or without the tracker.
Config read_config(const std::filesystem::path& folder);

}  // namespace tachy::sam3
