// A choice of precision and scale for each large matmul of one checkpoint. docs/accuracy.md defines the file.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "nn/weights.h"
#include "plan/sites.h"

namespace tachy {

// Within these, a range and its inverse leave room in a float32 for what they multiply.
inline constexpr double kSmallestStaticRange = 1e-12;
inline constexpr double kLargestStaticRange = 1e12;

struct Calibration {
  std::string checkpoint;  // Its fingerprint.
  std::vector<Site> sites;
  std::string measured = "{}";  // A JSON object, for people: how the choice was made.
};

Calibration read_calibration(const std::filesystem::path& file);
std::string calibration_text(const Calibration& calibration);
// Throws if it is another checkpoint's.
void check_calibration(const Calibration& calibration, nn::WeightSource& weights);
// Tells calibrations apart that could give other bits.
std::string digest_of(const Calibration& calibration);

// Such as "gemma_expert.layers.3.mlp.gate_proj+up_proj".
std::string short_name(const Site& site);

}  // namespace tachy
