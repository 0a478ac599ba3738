#include "tasks/segment/masks.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "io/json.h"

namespace tachy::segment {
namespace {

// Down each column in turn, of zeros first.
std::vector<int64_t> run_lengths(const uint8_t* mask, int64_t height, int64_t width) {
  std::vector<int64_t> runs{0};
  for (int64_t x = 0; x < width; ++x) {
    for (int64_t y = 0; y < height; ++y) {
      if (mask[y * width + x] == runs.size() % 2) runs.push_back(0);
      ++runs.back();
    }
  }
  return runs;
}

// Each run is a signed number, in letters of five bits from the lowest on; a sixth bit says that more follow. From the
// fourth on, it is the difference from the last run of the same value.
std::string compressed(const std::vector<int64_t>& runs) {
  std::string letters;
  for (size_t i = 0; i < runs.size(); ++i) {
    int64_t rest = i < 3 ? runs[i] : runs[i] - runs[i - 2];
    for (; rest < -16 || rest > 15; rest >>= 5) letters += static_cast<char>('0' + 32 + (rest & 31));
    letters += static_cast<char>('0' + (rest & 31));
  }
  return letters;
}

}  // namespace

MaskScaler::MaskScaler(int64_t side, int64_t height, int64_t width)
    : side_(side), down_(blends(side, height)), across_(blends(side, width)), upper_(width), lower_(width) {}

std::vector<MaskScaler::Blend> MaskScaler::blends(int64_t from, int64_t to) {
  const float step = static_cast<float>(from) / static_cast<float>(to);
  std::vector<Blend> all(to);
  for (int64_t i = 0; i < to; ++i) {
    const float place = std::max((static_cast<float>(i) + 0.5F) * step - 0.5F, 0.0F);
    const int64_t first = std::min(static_cast<int64_t>(place), from - 1);
    all[i] = {first, std::min(first + 1, from - 1), place - static_cast<float>(first)};
  }
  return all;
}

void MaskScaler::scale(std::span<const float> probabilities, float threshold, std::span<uint8_t> mask) {
  const int64_t width = std::ssize(across_);
  const auto widen = [&](int64_t row, std::vector<float>& wide) {
    const float* from = &probabilities[row * side_];
    std::ranges::transform(across_, wide.begin(), [&](const Blend& blend) {
      return from[blend.first] + (from[blend.second] - from[blend.first]) * blend.share;
    });
  };
  int64_t widened = -2;  // The row in `upper_`.
  for (int64_t y = 0; y < std::ssize(down_); ++y) {
    const Blend blend = down_[y];
    if (blend.first != widened) {
      // Most rows of most masks are empty.
      const auto rows = probabilities.subspan(blend.first * side_, (blend.second - blend.first + 1) * side_);
      if (std::ranges::none_of(rows, [&](float probability) { return probability > threshold; })) continue;
      blend.first == widened + 1 ? upper_.swap(lower_) : widen(blend.first, upper_);
      widen(blend.second, lower_);
      widened = blend.first;
    }
    const float* upper = upper_.data();
    const float* lower = lower_.data();
    uint8_t* row = &mask[y * width];
#pragma omp simd
    for (int64_t x = 0; x < width; ++x) row[x] = upper[x] + (lower[x] - upper[x]) * blend.share > threshold ? 1 : 0;
  }
}

io::Image tinted(io::Image image, std::span<const uint8_t> masks) {
  constexpr auto kColours = std::to_array<std::array<int, 3>>(
      {{255, 0, 0}, {0, 255, 0}, {0, 96, 255}, {255, 255, 0}, {255, 0, 255}, {0, 255, 255}, {255, 128, 0}});
  const size_t pixels = image.height * image.width;
  for (size_t mask = 0; mask < masks.size() / pixels; ++mask) {
    const std::array<int, 3>& colour = kColours[mask % kColours.size()];
    for (size_t pixel = 0; pixel < pixels; ++pixel) {
      if (masks[mask * pixels + pixel] == 0) continue;
      for (size_t i = 0; i < 3; ++i) image.rgb[3 * pixel + i] = (image.rgb[3 * pixel + i] + colour[i]) / 2;
    }
  }
  return image;
}

std::string coco_json(const Result& result) {
  const auto array = [&](std::string_view key) {
    return std::get<ArrayView>(std::ranges::find(result.fields, key, &Field::key)->value);
  };
  const ArrayView masks = array("masks");
  const int64_t height = masks.shape[1];
  const int64_t width = masks.shape[2];
  std::vector<std::string> objects;
  for (int64_t i = 0; i < masks.shape[0]; ++i) {
    const float* box = static_cast<const float*>(array("boxes").data) + 4 * i;
    const uint8_t* mask = static_cast<const uint8_t*>(masks.data) + i * height * width;
    objects.push_back(fmt::format(
        R"({{"category_id": {}, "score": {}, "bbox": [{}, {}, {}, {}], "segmentation": {{"size": [{}, {}], "counts": {}}}}})",
        static_cast<const uint8_t*>(array("labels").data)[i], static_cast<const float*>(array("scores").data)[i],
        box[0], box[1], box[2] - box[0], box[3] - box[1], height, width,
        io::json_string(compressed(run_lengths(mask, height, width)))));
  }
  return fmt::format("[{}]\n", fmt::join(objects, ",\n "));
}

}  // namespace tachy::segment
