// H3 in its own terms: tokens, key frames and noise in, frames and sound out.
#pragma once

#include <vector>

#include "models/h3/layout.h"

namespace tachy::h3 {

struct Inputs {
  Prompt prompt;
  std::vector<io::Image> key_frames;  // At the video's size,
  std::vector<Anchor> anchors;        // and where each one stands.
  std::vector<float> video_noise;     // These two are rows of the transformer.
  std::vector<float> audio_noise;
};

// Its graph has three stages: the encoders, the transformer and the decoders. The weights and the config must outlive
// it.
struct Pipeline {
  // The last is only there for key frames, and then comes first.
  enum Entry : uint8_t { kText, kRefine, kPass, kClip, kSound, kKeyFrame };

  nn::WeightSource& weights;
  const Config& config;
  Sizes sizes;
  bool low_memory = false;

  [[nodiscard]] size_t index_of(Entry entry) const {
    return entry == kKeyFrame ? 0 : entry + (sizes.key_frames > 0 ? 1 : 0);
  }
  void write_graph(Graph& graph) const;
  [[nodiscard]] Blueprint blueprint() const;

  // For both, the runner has loaded that. A tour launches each entry point once.
  GeneratedVideo generate(const Inputs& inputs, Runner& runner) const;
  void tour(const Inputs& inputs, Runner& runner) const;
};

}  // namespace tachy::h3
