#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace tachy {

// Maps robot units to the model's and back, in LeRobot's float32 order of operations: one ulp can change a state's bin.
struct Normalizer {
  enum class Kind : uint8_t {
    identity,
    deviation,  // `first` is the mean, `second` the standard deviation.
    interval,   // `first` becomes -1 and `second` 1. Nothing is clipped.
  };

  Kind kind = Kind::identity;
  std::string mode = "IDENTITY";  // As the checkpoint names it.
  std::string first_name;         // Such as "q01".
  std::string second_name;
  std::vector<float> first;
  std::vector<float> second;
  float epsilon = 1e-8F;

  [[nodiscard]] float normalize(float value, size_t dimension) const;
  [[nodiscard]] float unnormalize(float value, size_t dimension) const;

 private:
  [[nodiscard]] float span(size_t dimension) const;
};

}  // namespace tachy
