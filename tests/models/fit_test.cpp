#include "models/cosmos3/fit.h"

#include <gtest/gtest.h>

#include <cmath>

#include "support/files.h"

namespace tachy::cosmos3 {
namespace {

// From diffusers' `_prepare_action_video_conditioning`.
TEST(WindowShape, IsDiffusersForCommonCameras) {
  EXPECT_EQ(window_shape(61, 1080, 1920, 480), (WindowShape{61, 480, 832, 465, 832}));
  EXPECT_EQ(window_shape(61, 480, 640, 480), (WindowShape{61, 544, 736, 480, 640}));
  EXPECT_EQ(window_shape(5, 1920, 1080, 704), (WindowShape{5, 1280, 704, 1261, 704}));
  EXPECT_EQ(window_shape(5, 2160, 3840, 720), (WindowShape{5, 720, 1280, 720, 1280}));
}

TEST(WindowShape, NeedsALatentEachWay) {
  EXPECT_THAT([] { window_shape(5, 15, 100, 256); }, test::FailsWith("100x15"));
  EXPECT_THAT([] { window_shape(5, 32, 2000, 256); }, test::FailsWith("2000x32"));
}

// Of a image whose red is its row and whose green is its column, those two at the canvas's last pixel.
std::pair<int64_t, int64_t> last_pixel(int64_t height, int64_t width) {
  std::vector<uint8_t> rgb;
  for (int64_t i = 0; i < height * width; ++i) {
    rgb.insert(rgb.end(), {static_cast<uint8_t>(i / width), static_cast<uint8_t>(i % width), 0});
  }
  std::vector<float> pixels;
  fit_window({1, height, width, rgb}, 256, pixels);
  const auto level = [](float pixel) { return std::lround((pixel + 1) * 127.5); };
  return {level(pixels.end()[-3]), level(pixels.end()[-2])};
}

TEST(FitClip, ReflectsUntilThePaddingIsAsLargeAsThePicture) {
  EXPECT_EQ(last_pixel(144, 144), std::pair(31L, 31L));
  EXPECT_EQ(last_pixel(128, 128), std::pair(127L, 127L));
}

TEST(FitFrames, AsksNoMoreOfAVideoThatFailed) {
  int calls = 0;
  io::Video video{.next = [&]() -> HostTensor { throw Error("damage {}", ++calls); }};
  std::vector<float> pixels;
  EXPECT_THAT([&] { fit_frames(video, 0, 5, {5, 16, 16}, pixels); }, test::FailsWith("damage"));
  EXPECT_EQ(calls, 1);
}

}  // namespace
}  // namespace tachy::cosmos3
