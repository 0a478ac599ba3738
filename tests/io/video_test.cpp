#include "io/video/video.h"

#include <gtest/gtest.h>

#include "io/image/image.h"
#include "io/process.h"
#include "support/files.h"

namespace tachy::io {
namespace {

using test::FailsWith;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

// Each frame's level is its number.
std::vector<int> numbers_of(Video& video) {
  std::vector<int> numbers(video.frames);
  for (int& number : numbers) number = video.next().as<uint8_t>()[0];
  return numbers;
}

class VideoTest : public testing::Test {
 protected:
  std::filesystem::path film(const std::string& name, const std::string& rate, int frames,
                             const std::string& filter = "null") {
    std::filesystem::path path = folder.path() / name;
    Process ffmpeg(
        {"ffmpeg", "-v", "error", "-f", "lavfi", "-i",
         fmt::format("color=s=16x16:r={},format=gbrp,geq=r=N:g=N:b=N,trim=end_frame={},{}", rate, frames, filter),
         "-c:v", "png", path},
        "install it");
    uint8_t none = 0;
    ffmpeg.read({&none, 1});
    EXPECT_EQ(ffmpeg.complaint(), "");
    return path;
  }

  void write_frame(const std::string& name, uint8_t level, int64_t width = 2) {
    write_png(folder.path() / name, {2, width, std::vector<uint8_t>(2 * width * 3, level)});
  }

  test::TemporaryFolder folder;
};

TEST_F(VideoTest, KeepsItsOwnRateThoughTimesAreRounded) {
  Video video = open_video_file(film("a.mkv", "30000/1001", 5), std::nullopt);
  EXPECT_EQ(video.fps, 30000.0 / 1001);
  EXPECT_THAT(numbers_of(video), ElementsAre(0, 1, 2, 3, 4));
  EXPECT_THAT(video.choices, IsEmpty());
  EXPECT_THAT(video.warnings, IsEmpty());
}

TEST_F(VideoTest, TakesTheNearestFramesForALowerRate) {
  Video video = open_video_file(film("a.avi", "24", 14), 10);
  EXPECT_THAT(numbers_of(video), ElementsAre(0, 2, 5, 7, 10, 12));
  EXPECT_THAT(video.warnings, IsEmpty());
}

TEST_F(VideoTest, RepeatsFramesForAHigherRate) {
  Video video = open_video_file(film("a.mov", "6", 4), 10);
  EXPECT_THAT(numbers_of(video), ElementsAre(0, 1, 1, 2, 2, 3));
  EXPECT_THAT(video.warnings, ElementsAre(HasSubstr("2 of 6 are repeats")));
}

TEST_F(VideoTest, FollowsAVaryingRate) {
  Video video = open_video_file(film("a.mkv", "30", 16, "select='lt(n,7)+not(mod(n,3))'"), 10);
  EXPECT_THAT(numbers_of(video), ElementsAre(0, 3, 6, 9, 12, 15));
  EXPECT_THAT(video.choices, ElementsAre(HasSubstr("varying rate")));
}

TEST_F(VideoTest, ReadsAFolderInNaturalOrder) {
  write_frame("f10.png", 10);
  write_frame("f9.PNG", 9);
  write_frame("f011.png", 11);
  folder.write("._f1.png", "not an image");
  folder.write("notes.txt", "nor this");
  Video video = open_frame_folder(folder.path());
  EXPECT_THAT(numbers_of(video), ElementsAre(9, 10, 11));
}

TEST_F(VideoTest, RefusesAFrameOfAnotherSize) {
  write_frame("1.png", 1);
  write_frame("2.png", 2, 3);
  Video video = open_frame_folder(folder.path());
  EXPECT_THAT([&] { numbers_of(video); }, FailsWith("2.png is 3x2; expected 2x2, as 1.png is"));
}

TEST(ViewFrames, ChecksTheSizes) {
  const std::vector<uint8_t> rgb{1, 1, 1, 2, 2, 2};
  Video video = view_frames({2, 1, 1, rgb});
  EXPECT_THAT(numbers_of(video), ElementsAre(1, 2));
  EXPECT_THAT([&] { view_frames({3, 1, 1, rgb}); }, FailsWith("has 6 bytes"));
  EXPECT_THAT([&] { view_frames({2, 1, 0, rgb}); }, FailsWith("2 frames of 0x1"));
  EXPECT_THAT([&] { view_frames({2, INT64_MAX, INT64_MAX, rgb}); }, FailsWith("pixels"));
}

}  // namespace
}  // namespace tachy::io
