// A choice of precision and scale rules for each large matmul of a checkpoint. File format: docs/guides/accuracy.md.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "nn/weights.h"
#include "plan/sites.h"

namespace tachy {

// Within these, a range or a smoothing factor, and its inverse, leave room in a float32 for what they multiply.
inline constexpr double kSmallestStaticRange = 1e-12;
inline constexpr double kLargestStaticRange = 1e12;
// Of a site. With no more, its side path is as thin as a sampler's matmuls.
inline constexpr size_t kMostOutliers = 64;

struct Calibration {
  std::string checkpoint;  // Its fingerprint.
  std::vector<Site> sites;
  Precision precision = Precision::fp8;  // Of the matmuls that it does not list.
  std::string measured = "{}";           // A JSON object, for people: how the choice was made.
  bool plain = false;                    // As in PlanOptions: versions 1 and 2.
};

Calibration read_calibration(const std::filesystem::path& file);
std::string calibration_text(const Calibration& calibration);
// Such a calibration fits any checkpoint of the same layout.
bool holds_only_precisions(const Calibration& calibration);
// Throws if it is another checkpoint's.
void check_calibration(const Calibration& calibration, nn::WeightSource& weights);
// Tells calibrations apart that could give other bits.
std::string digest_of(const Calibration& calibration);

// Such as "gemma_expert.layers.3.mlp.gate_proj+up_proj".
std::string short_name(const Site& site);

}  // namespace tachy
