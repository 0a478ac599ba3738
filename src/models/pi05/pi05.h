// π0.5: cameras and text through PaliGemma, then flow matching with a small expert that attends to them.
// π0 differs only in its expert: the state is a token, and the time enters with the actions instead of in each norm.
#pragma once

#include <string>

#include "nn/transformer/paligemma.h"

namespace tachy::pi05 {

using nn::paligemma::Stack;

// See memory.h.
struct Memory {
  int64_t frames = 1;  // Of each camera, the present one among them.
  int64_t states = 0;
  int64_t every = 4;  // So many of SigLIP's layers have one that attends along time.
};

// The defaults are the published model's.
struct Config {
  enum class Variant : uint8_t { pi05, pi0 };
  Stack vision = nn::paligemma::kVision;
  Stack language = nn::paligemma::kLanguage;
  Stack expert{1024, 4096, 18};
  int64_t head_dim = nn::paligemma::kHeadDim;  // Of the language model and the expert.
  int64_t vocabulary = nn::paligemma::kVocabulary;

  int64_t image_size = 224;
  int64_t chunk = 50;
  int64_t action_width = 32;  // With its padding.
  int64_t steps = 10;
  double min_period = 4e-3;
  double max_period = 4.0;

  Variant variant = Variant::pi05;
  int64_t state_width = 32;       // Of a state token, with its padding.
  float border = -1;              // What pads an image, whose values lie in [-1, 1].
  bool centred = true;            // Or else all padding is at the top and left.
  bool bf16_frequencies = false;  // Whether the rotary frequencies are rounded, as in PyTorch's bf16 mode.
  Memory memory;
};

// The requests that one entry point serves.
struct Bounds {
  int64_t cameras = 1;  // Exactly.
  int64_t tokens = 1;   // At most.
  int64_t pixel_bytes = 0;
  int64_t batch = 1;
  // How they continue a previous chunk: by guidance with at most this gain, or (π0.5 alone) by pinning rows.
  float max_guidance = 10;
  bool pins_rows = false;
};

// Adds an entry point, with the inputs and the output that `EntryBounds` lists.
void add_act(Graph& graph, const std::string& entry, nn::WeightSource& weights, const Config& config,
             const Bounds& bounds);

}  // namespace tachy::pi05
