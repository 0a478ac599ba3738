// π0-FAST: cameras and text through PaliGemma, which then writes the actions as tokens, one at a time.
//
// A step scores only the few tokens that a reply may hold, as the whole head is a fifth of the weights that it would
// read. One pass over the whole head then confirms that no other token would have won at any step.
#pragma once

#include <string>
#include <vector>

#include "nn/transformer/paligemma.h"

namespace tachy::pi0_fast {

// The defaults are the published model's.
struct Config {
  nn::paligemma::Stack vision = nn::paligemma::kVision;
  nn::paligemma::Stack language = nn::paligemma::kLanguage;
  int64_t head_dim = nn::paligemma::kHeadDim;
  int64_t vocabulary = nn::paligemma::kVocabulary;

  int64_t image_size = 224;
  float border = -1;                   // What pads an image, whose values lie in [-1, 1].
  bool bf16_frequencies = false;       // Whether the rotary frequencies are rounded, as in PyTorch's bf16 mode.
  std::vector<int64_t> black_cameras;  // Places among the images, in rising order, where training had a black one.
  int64_t context = 0;                 // The most tokens of images, prompt and reply.
  std::vector<int32_t> scored;         // The tokens that a reply may hold.

  [[nodiscard]] int64_t image_tokens(int64_t cameras) const {
    const int64_t side = image_size / nn::paligemma::kPatch;
    return (cameras + std::ssize(black_cameras)) * side * side;
  }
};

// These add to the graph's latest entry point.

// Fills the caches with the images and a prompt of up to `tokens`, which all attend to each other. Its inputs are those
// of every policy, for one request, and "first", i32 [1], which is 0.
void prefill(const nn::Weights& w, Graph& graph, const Config& config, int64_t cameras, int64_t tokens,
             int64_t pixel_bytes);

// Stores "token", i32 [1, 1], in row "first" of the caches, at "position", i32 [1, 1]. It gives the next token's
// "logits", one for each of `config.scored`, and the "hidden" state that they came from.
void decode(const nn::Weights& w, Graph& graph, const Config& config);

// Takes such "hidden" states, [1, kConfirmed, width], with the "best" logit of each, [1, kConfirmed, 1], and their
// "count". For each, it gives the number of "rivals": tokens that were not scored, and have a larger logit.
inline constexpr int64_t kConfirmed = 64;
void confirm(const nn::Weights& w, Graph& graph, const Config& config);

}  // namespace tachy::pi0_fast
