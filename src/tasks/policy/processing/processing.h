// The steps between a robot's terms and the model's in which families differ.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "io/image/image.h"
#include "tasks/policy/action_model.h"
#include "tasks/policy/policy_spec.h"

namespace tachy {

// Each step does what the spec says, unless a family overrides it. Several threads may use one at a time. A step
// refuses its input by throwing an Error.
class Processing {
 public:
  Processing() = default;
  Processing(const Processing&) = delete;
  Processing& operator=(const Processing&) = delete;
  virtual ~Processing() = default;

  // `task` is UTF-8, and `state` is normalised. The caller enforces the limit on tokens.
  [[nodiscard]] virtual std::vector<int32_t> tokens(const PolicySpec& spec, const PolicyTokenizer& tokenizer,
                                                    std::string_view task, std::span<const double> state) const;
  // An RGB frame as the graph takes it. Without an `image_size`, it must have the size that the graph was written for.
  [[nodiscard]] virtual Frame frame(const PolicySpec& spec, const Camera& camera, const Frame& given) const;
  // From robot units to the model's, without padding.
  [[nodiscard]] virtual std::vector<double> state(const PolicySpec& spec, std::span<const float> given) const;
  // The model's padded chunk as [chunk, action_width] in robot units, before any limits.
  [[nodiscard]] virtual std::vector<double> actions(const PolicySpec& spec, std::span<const float> normalized,
                                                    std::span<const float> state) const;
  // The inverse, for at most a chunk of rows, but for what `actions_in_training_terms` replaces.
  [[nodiscard]] virtual std::vector<float> normalize_actions(const PolicySpec& spec, std::span<const float> actions,
                                                             std::span<const float> state) const;
};

// The family's, or else the usual one.
const Processing& processing_of(const PolicySpec& spec);

// A frame that owns its pixels.
Frame frame_of(io::Image image);

}  // namespace tachy
