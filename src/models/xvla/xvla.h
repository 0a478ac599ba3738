// X-VLA: Florence-2 encodes the cameras and the text. Then a plain transformer denoises the actions, over all those
// tokens and the soft prompts of one robot's domain, by predicting the finished actions at each step.
#pragma once

#include "models/xvla/florence.h"
#include "tasks/policy/action_model.h"

namespace tachy::xvla {

// The defaults are the published model's.
struct Config {
  Davit vision;
  Bart language;
  bool old_layout = false;  // Whether the weights are named as in Microsoft's own Florence-2 code.

  int64_t width = 1024;
  int64_t hidden = 4096;  // Of the MLP.
  int64_t depth = 24;
  int64_t heads = 16;
  int64_t positions = 512;
  int64_t time_width = 32;
  int64_t soft_prompts = 32;

  int64_t domains = 30;
  int64_t domain = 0;
  bool projections_by_domain = false;

  int64_t views = 3;           // Absent ones have tokens too, which are zeros.
  int64_t frame_height = 224;  // These two as the vision tower sees a frame.
  int64_t frame_width = 224;
  bool imagenet_statistics = true;
  // These dimensions of the state and of the noisy actions are hidden from the model, which predicts their logits.
  std::vector<int64_t> grippers{9, 19};
};

// Adds an entry point, which has the inputs "pixels", "frames", "tokens", "noise" and perhaps "state".
void add_act(Graph& graph, const std::string& entry, nn::WeightSource& weights, const Config& config,
             const PolicySettings& settings, const EntryBounds& bounds);

}  // namespace tachy::xvla
