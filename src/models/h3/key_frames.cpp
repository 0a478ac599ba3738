#include "models/h3/key_frames.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <random>

#include "io/image/resize.h"

namespace tachy::h3 {
namespace {

io::Image scaled(const io::Image& image, int64_t height, int64_t width) {
  return io::resize_levels(io::Filter::lanczos, image.rgb, image.height, image.width, height, width);
}

io::Image covering(const io::Image& image, int64_t height, int64_t width) {
  const auto own_height = static_cast<double>(image.height);
  const auto own_width = static_cast<double>(image.width);
  const double scale = std::max(static_cast<double>(height) / own_height, static_cast<double>(width) / own_width);
  if (own_height * scale * own_width * scale > io::kMaxPhotoPixels) {
    throw Error("the last image is {}x{}, so a video of {}x{} would show only a sliver of it. Crop it", image.width,
                image.height, width, height);
  }
  const io::Image large = scaled(image, std::max<int64_t>(std::llrint(own_height * scale), height),
                                 std::max<int64_t>(std::llrint(own_width * scale), width));
  io::Image middle{height, width, std::vector<uint8_t>(height * width * 3)};
  const int64_t corner = (large.height - height) / 2 * large.width + (large.width - width) / 2;
  for (int64_t y = 0; y < height; ++y) {
    std::copy_n(&large.rgb[(corner + y * large.width) * 3], width * 3, &middle.rgb[y * width * 3]);
  }
  return middle;
}

// The model always draws a key frame's latents with the numbers that torch's CPU generator gives for the seed 42. That
// takes 24 bits of each Mersenne Twister output, and pairs them 8 apart for Box and Muller's transform.
std::vector<float> key_frame_draws(int64_t count) {
  constexpr int64_t kApart = 8;
  std::mt19937 bits(42);
  std::vector<float> draws(round_up(count, 2 * kApart));
  for (float& draw : draws) draw = static_cast<float>(bits() & 0xFFFFFF) * 0x1p-24F;
  for (int64_t first = 0; first < count; first += 2 * kApart) {
    for (int64_t i = first; i < first + kApart; ++i) {
      const float radius = std::sqrt(-2 * std::log(1 - draws[i]));
      const float angle = 2 * std::numbers::pi_v<float> * draws[i + kApart];
      draws[i] = radius * std::cos(angle);
      draws[i + kApart] = radius * std::sin(angle);
    }
  }
  return draws;
}

// To 11 significant bits, or to fewer below 2^-14.
float rounded_to_float16(float x) {
  const int last_bit = std::clamp(std::ilogb(x), -14, 127) - 10;
  return std::ldexp(std::rint(std::ldexp(x, -last_bit)), last_bit);
}

}  // namespace

void fit_key_frames(std::vector<io::Image>& images, const Sizes& sizes) {
  for (size_t i = 0; i < images.size(); ++i) {
    if (images[i].height == sizes.height && images[i].width == sizes.width) continue;
    images[i] = (i == 0 ? scaled : covering)(images[i], sizes.height, sizes.width);
  }
}

std::vector<float> normalised_planes(const std::vector<io::Image>& images, const nn::Qwen3VlProcessor& processor) {
  std::vector<float> planes;
  for (const io::Image& image : images) {
    for (size_t colour = 0; colour < 3; ++colour) {
      for (size_t i = colour; i < image.rgb.size(); i += 3) {
        planes.push_back((static_cast<float>(image.rgb[i]) / 255 - processor.mean[colour]) /
                         processor.deviation[colour]);
      }
    }
  }
  return planes;
}

void draw_key_frame(std::span<const float> moments, const Statistics& statistics, const Sizes& sizes,
                    std::span<float> rows) {
  const int64_t channels = statistics.channels();
  const int64_t width = sizes.width / kLatentPixels;
  const int64_t places = sizes.height / kLatentPixels * width;
  const std::vector<float> draws = key_frame_draws(channels * places);
  for (int64_t channel = 0; channel < channels; ++channel) {
    for (int64_t place = 0; place < places; ++place) {
      const float mean = moments[2 * place * channels + channel];
      const float log_variance = std::clamp(moments[(2 * place + 1) * channels + channel], -30.0F, 20.0F);
      const float latent = rounded_to_float16(mean + std::exp(log_variance / 2) * draws[channel * places + place]);
      const float normal = (latent - statistics.mean[channel]) / statistics.deviation[channel];
      float& row = rows[place_in_rows(place / width, place % width, channel, channels, sizes)];
      row = kKeyFrameTime * normal + (1 - kKeyFrameTime) * row;
    }
  }
}

}  // namespace tachy::h3
