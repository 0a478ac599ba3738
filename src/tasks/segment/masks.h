// Masks: from a model's probabilities to an image's pixels, and from there to files.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "engine/model.h"

namespace tachy::segment {

// Scales square masks as torch's bilinear `interpolate` does, without antialiasing.
class MaskScaler {
 public:
  MaskScaler(int64_t side, int64_t height, int64_t width);

  // Sets the pixels of `mask`, which starts as zeros, whose probability is above the threshold.
  void scale(std::span<const float> probabilities, float threshold, std::span<uint8_t> mask);

 private:
  struct Blend {
    int64_t first = 0;
    int64_t second = 0;
    float share = 0;  // Of the second.
  };
  static std::vector<Blend> blends(int64_t from, int64_t to);

  int64_t side_;
  std::vector<Blend> down_;
  std::vector<Blend> across_;
  std::vector<float> upper_;  // Two of the probabilities' rows, at the mask's width.
  std::vector<float> lower_;
};

// The image, with each of the masks [n, height, width] in a colour of its own.
io::Image tinted(io::Image image, std::span<const uint8_t> masks);

// A result in COCO's results format, with the compressed run lengths that pycocotools reads.
std::string coco_json(const Result& result);

}  // namespace tachy::segment
