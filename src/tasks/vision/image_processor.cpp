#include "tasks/vision/image_processor.h"

#include <algorithm>

namespace tachy {
namespace {

constexpr int64_t kLongestSide = 4096;

ImageProcessor::Size read_size(const io::Json& json) {
  return {json["width"].integer(1, kLongestSide), json["height"].integer(1, kLongestSide)};
}

std::array<float, 3> read_colours(const io::Json& json, double lowest) {
  const std::vector<io::Json> items = json.items();
  if (items.size() != 3) throw json.unexpected("a number each for red, green and blue");
  std::array<float, 3> colours{};
  std::ranges::transform(items, colours.begin(), [&](const io::Json& item) { return item.number(lowest, 1e6); });
  return colours;
}

}  // namespace

ImageProcessor::ImageProcessor(const io::Json& json, const Class& expected, const std::optional<Size>& size)
    : filter_(expected.usual_filter), scales_levels_(expected.scales_levels) {
  const io::Json type = json["image_processor_type"];
  if (!type.string().starts_with(expected.name)) throw type.unexpected(expected.name);
  json.refuse_if_set({"do_pad"});
  if (const auto filter = json.find("resample"))
    filter_ = filter->integer(2, 3) == 2 ? io::Filter::bilinear : io::Filter::bicubic;
  if (json["do_rescale"].boolean()) factor_ = static_cast<float>(json["rescale_factor"].number(0, 1e6));
  if (json["do_normalize"].boolean()) {
    mean_ = read_colours(json["image_mean"], -1e6);
    deviation_ = read_colours(json["image_std"], 1e-6);
  }

  scaled_ = size;
  if (!size && json["do_resize"].boolean()) {
    if (const auto shortest = json["size"].find("shortest_edge")) {
      json["size"].refuse_if_set({"longest_edge"});
      shortest_ = shortest->integer(1, kLongestSide);
    } else {
      scaled_ = read_size(json["size"]);
    }
  }
  const bool crops = !size && json.find_set("do_center_crop");
  if (!crops && !scaled_) throw Error("the model's preprocessor leaves images of many sizes; give one with --size");
  size_ = crops ? read_size(json["crop_size"]) : *scaled_;
}

ImageProcessor::Size ImageProcessor::scaled_size(const io::Image& image) const {
  if (!shortest_) return scaled_.value_or(Size{image.width, image.height});
  const int64_t shorter = std::min(image.width, image.height);
  return {*shortest_ * image.width / shorter, *shortest_ * image.height / shorter};
}

void ImageProcessor::process(const io::Image& image, const std::string& name, std::span<float> pixels) const {
  const auto [width, height] = scaled_size(image);
  if (width < size_.width || height < size_.height || width * height > 4 * io::kMaxImagePixels) {
    throw Error("{} would be scaled to {}x{} and cropped to {}x{}; use --size to scale all of it instead", name, width,
                height, size_.width, size_.height);
  }
  const int64_t corner = (height - size_.height) / 2 * width + (width - size_.width) / 2;
  const auto crop = [&](const auto& levels) {
    for (int64_t i = 0; i < std::ssize(pixels); ++i) {
      const float level = levels[3 * (corner + i / (3 * size_.width) * width) + i % (3 * size_.width)];
      pixels[i] = (level * factor_ - mean_[i % 3]) / deviation_[i % 3];
    }
  };
  if (scales_levels_) return crop(io::resize_levels(filter_, image.rgb, image.height, image.width, height, width).rgb);
  crop(io::resize_floats(filter_, image.rgb, image.height, image.width, height, width));
}

}  // namespace tachy
