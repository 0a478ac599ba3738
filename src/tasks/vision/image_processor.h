// What a preprocessor_config.json does to an image, as transformers' image processors do it.
#pragma once

#include <array>
#include <optional>
#include <span>

#include "io/image/image.h"
#include "io/image/resize.h"
#include "io/json.h"

namespace tachy {

class ImageProcessor {
 public:
  struct Size {
    int64_t width = 0;
    int64_t height = 0;
  };

  // What differs between transformers' classes.
  struct Class {
    std::string_view name;
    io::Filter usual_filter = io::Filter::bicubic;
    bool scales_levels = true;  // As Pillow does; or else floats, as torch does.
  };

  // It only scales whole images.
  explicit ImageProcessor(const Size& size) : size_(size), scaled_(size) {}
  // With a `size`, whole images are scaled to that in place of the file's scaling and cropping.
  ImageProcessor(const io::Json& json, const Class& expected, const std::optional<Size>& size);

  [[nodiscard]] const Size& size() const { return size_; }
  // Fills [height, width, 3]. Messages call the image `name`.
  void process(const io::Image& image, const std::string& name, std::span<float> pixels) const;

 private:
  [[nodiscard]] Size scaled_size(const io::Image& image) const;

  Size size_;
  std::optional<Size> scaled_;  // Or else the shorter side is scaled to this, if it is set:
  std::optional<int64_t> shortest_;
  io::Filter filter_ = io::Filter::bicubic;
  bool scales_levels_ = true;
  float factor_ = 1;
  std::array<float, 3> mean_{0, 0, 0};
  std::array<float, 3> deviation_{1, 1, 1};
};

}  // namespace tachy
