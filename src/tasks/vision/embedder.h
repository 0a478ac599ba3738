// DINOv2 and DINOv3 from end to end: pictures in, features out.
#pragma once

#include <string>
#include <vector>

#include "engine/engine.h"
#include "tasks/vision/image_processor.h"

namespace tachy {

struct EmbedRequest {
  std::string model;                  // A Hugging Face folder, or the id of one in the hub's cache.
  std::vector<std::string> pictures;  // At least one file.
  std::optional<ImageProcessor::Size> size;
  bool all_tokens = false;
};

struct Features {
  Shape shape;  // [pictures, width] of the class token, or [pictures, tokens, width].
  std::vector<float> values;
};

Features embed(const EmbedRequest& request, const EngineOptions& options, const Progress& progress);

}  // namespace tachy
