// Image encoders: images in, embeddings out.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "engine/checkpoint.h"
#include "engine/model.h"
#include "tasks/vision/image_processor.h"

namespace tachy {

// All that a family of them supplies.
struct ImageEncoder {
  struct Embeddings {
    Value tokens;  // [images, tokens, width]
    Value pooled;  // [images, width]
  };

  // From normalised images [images, height, width, 3], whose sides are whole patches or `only_side`.
  std::function<Embeddings(Value images, nn::WeightSource& weights)> encode;
  int64_t patch = 0;
  std::string description;  // Such as "12 layers, 384 wide".
  ImageProcessor::Class processor;
  Checkpoint::Filter is_unused;
  Checkpoint::Rename rename;
  std::optional<int64_t> only_side;  // Of the images, if it takes only one size.
};

// With the weights and the preprocessor of a Hugging Face folder; for a preset, with random weights.
std::unique_ptr<Model> make_embedder(ImageEncoder encoder, const Source& source, const Options& options);

// For an encoder that pools by its first token.
ImageEncoder::Embeddings with_class_token(Value tokens);

namespace embedding {
extern const Task kTask;
}

}  // namespace tachy
