// From tokens to samples: the graph's entry points, and the loops that launch them.
#pragma once

#include "models/music3/config.h"
#include "tasks/sound/sound_model.h"

namespace tachy::music3 {

struct Composition {
  std::vector<int32_t> tokens;
  int64_t most_frames = 0;
  uint64_t seed = 0;
  // [frames, codebooks], with the first frame, which is not heard. Those that are -1 or missing are drawn, and stored.
  std::vector<int32_t> codes;
};

struct Pipeline {
  enum Entry : uint8_t { kPrompt, kFrame, kCondition, kStep, kDecode };

  nn::WeightSource& weights;
  const Config& config;

  // It serves every request, as a song's length is known only once it has been composed.
  void write(Graph& graph) const;

  // The mixed hidden row of each frame, up to where the language model ends the song.
  std::vector<float> compose(Composition& composition, Runner& runner) const;
  // [samples, 2]
  std::vector<float> render(std::span<const float> hidden, SoundRequest& request, Runner& runner) const;
};

}  // namespace tachy::music3
