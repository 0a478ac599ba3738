// GR00T N1.7: cameras and text through the first layers of Qwen3-VL, then flow matching with a diffusion transformer
// (DiT) that attends to the text and to the images in turn.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "graph/graph.h"
#include "nn/weights.h"

namespace tachy::groot {

// The defaults of all these are the published model's.

// From a camera's frame to the image that Qwen3-VL sees: scaled, cropped about its centre, and scaled again.
struct Framing {
  bool letterbox = false;  // Whether it is first padded to a square, with black.
  bool by_area = true;     // Its shorter side becomes `edge`, both times. Or else it is bicubic, and both sides do.
  int64_t edge = 256;
  double crop = 0.95;
  int64_t height = 256;  // These two of the second bicubic resize.
  int64_t width = 256;
  // Qwen3-VL's own processor then scales it to whole tokens, and normalises it.
  int64_t min_pixels = 1 << 16;
  int64_t max_pixels = 1 << 24;
  std::vector<float> mean{0.5F, 0.5F, 0.5F};
  std::vector<float> deviation{0.5F, 0.5F, 0.5F};
};

struct Stack {
  int64_t depth = 0;
  int64_t heads = 0;
  int64_t head_dim = 0;

  [[nodiscard]] int64_t width() const { return heads * head_dim; }
};

struct Backbone {
  Stack vision{24, 16, 64};
  int64_t vision_hidden = 4096;
  int64_t patch = 16;
  int64_t table_side = 48;                    // Of the square of learnt positions.
  std::vector<int64_t> deepstack{5, 11, 17};  // The vision layers that also feed the first text layers.

  Stack text{16, 16, 128};
  int64_t width = 2048;
  int64_t hidden = 6144;
  int64_t kv_heads = 8;
  int64_t vocabulary = 151936;
  float theta = 5e6;
  float epsilon = 1e-6F;
  std::array<int64_t, 2> spatial_pairs{20, 20};  // Of each head, that turn with an image's rows and columns.
};

struct Config {
  Framing framing;
  Backbone backbone;

  bool norms_features = true;
  Stack mixer{4, 32, 64};  // Self-attention over the backbone's features.
  Stack dit{32, 32, 48};
  int64_t text_period =
      2;  // One in so many cross-attentions reads the text, and the others the images. 0: all read both.
  int64_t hidden = 1024;     // Of the state's encoder and the actions' decoder.
  int64_t positions = 1024;  // The rows of the actions' table, or 0 if there is none.
  int64_t horizon = 40;
  int64_t state_width = 132;  // These two with their padding.
  int64_t action_width = 132;
  int64_t steps = 4;
  int64_t timesteps = 1000;
  int64_t embodiment = 10;
};

// The requests that one entry point serves.
struct Bounds {
  int64_t batch = 1;
  int64_t frames = 1;  // Of each request, and their size.
  int64_t frame_height = 480;
  int64_t frame_width = 640;
  std::vector<int64_t> shown{0};  // The frame that each of the prompt's images shows.
  int64_t opening = 3;            // How many tokens stand before the first image's marker.
  int64_t tokens = 64;            // At most, without the images'.
  int64_t chunk = 1;              // How much of the horizon is returned.
};

// States and actions are padded further, in the weights too, to widths that tensor cores take.
constexpr int64_t padded(int64_t width) { return round_up(width, 64); }

// Adds an entry point. Its inputs:
//   "pixels"       u8  [batch * frames * frame_height * frame_width * 3]
//   "tokens"       i32 [batch, tokens]        the opening, a marker before and after each image, and the rest
//   "token_count"  i32 [batch]
//   "start"        i32 [batch]                zeros: the position of the first token
//   "state"        f32 [batch, 1, state_width]
//   "noise"        f32 [batch, horizon, action_width]
//   "freedom"      f32 [batch, horizon, 1]    scales each row's velocity
// Its output, "actions", is [batch, chunk, action_width] and normalised.
void add_act(Graph& graph, const std::string& entry, nn::WeightSource& weights, const Config& config,
             const Bounds& bounds);

}  // namespace tachy::groot
