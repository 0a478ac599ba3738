// GR00T N1.7: cameras and text through the first layers of Qwen3-VL, then flow matching with a diffusion transformer
// (DiT) that attends to the text and to the images in turn.
#pragma once

#include <string>
#include <vector>

#include "graph/graph.h"
#include "nn/transformer/qwen3_vl.h"

namespace tachy::groot {

using nn::Stack;

// The defaults of all these are the published model's.

// From a camera's frame to the image that Qwen3-VL sees: scaled, cropped about its centre, and scaled again.
struct Framing {
  bool letterbox = false;  // Whether it is first padded to a square, with black.
  bool by_area = true;     // Its shorter side becomes `edge`, both times. Or else it is bicubic, and both sides do.
  int64_t edge = 256;
  double crop = 0.95;
  int64_t height = 256;  // These two of the second bicubic resize.
  int64_t width = 256;
  nn::Qwen3VlProcessor processor;  // Qwen3-VL's own, which comes last.
};

struct Config {
  Framing framing;
  nn::Qwen3VlConfig backbone{.text = {16, 16, 128}};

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
