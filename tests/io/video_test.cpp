#include "io/video/video.h"

#include <gtest/gtest.h>

#include "io/image/image.h"
#include "io/process.h"
#include "io/tensors/safetensors.h"
#include "io/video/frame_order.h"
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

void ffmpeg(std::vector<std::string> arguments) {
  arguments.insert(arguments.begin(), {"ffmpeg", "-v", "error", "-y"});
  Process process(std::move(arguments), "install it");
  uint8_t none = 0;
  process.read({&none, 1});
  EXPECT_EQ(process.complaint(), "");
}

class VideoTest : public testing::Test {
 protected:
  std::filesystem::path film(const std::string& name, const std::string& rate, int frames,
                             const std::string& filter = "null") {
    std::filesystem::path path = folder.path() / name;
    ffmpeg({"-f", "lavfi", "-i",
            fmt::format("color=s=16x16:r={},format=gbrp,geq=r=N:g=N:b=N,trim=end_frame={},{}", rate, frames, filter),
            "-c:v", "png", path});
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

// Only ffmpeg 7 and later mind these.
TEST_F(VideoTest, TakesReservedColourTagsAsUnspecified) {
  const std::filesystem::path plain = folder.path() / "plain.mkv";
  const std::filesystem::path tagged = folder.path() / "tagged.mkv";
  const std::string tags = "_metadata=colour_primaries=3:transfer_characteristics=3:matrix_coefficients=3";
  for (const auto& [codec, filter] :
       {std::pair{"h264", "h264" + tags}, {"mpeg2video", "mpeg2" + tags}, {"vp9", "vp9_metadata=color_space=6"}}) {
    ffmpeg({"-f", "lavfi", "-i", "testsrc=s=32x32:d=0.08", "-pix_fmt", "yuv420p", "-c:v", codec, plain});
    ffmpeg({"-i", plain, "-c", "copy", "-bsf:v", filter, tagged});
    EXPECT_EQ(to_floats(open_video_file(tagged, {}).next()), to_floats(open_video_file(plain, {}).next())) << codec;
  }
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

TEST_F(VideoTest, RefusesAFrameOfAnotherFormat) {
  write_frame("1.png", 1);
  write_frame("2.png", 2);
  folder.write("preview.gif", "no frame");
  EXPECT_EQ(open_frame_folder(folder.path()).frames, 2);
  folder.write("3.TIF", "a frame");
  EXPECT_THAT([&] { open_frame_folder(folder.path()); }, FailsWith("3.TIF is named like a frame"));
}

using Names = std::vector<std::filesystem::path>;

TEST(OrderFrames, FollowsCountsAndTimes) {
  for (const Names& names : {Names{"1699999999.05.png", "1699999999.1.png", "1699999999.15.png", "1699999999.2.png"},
                             {"t0.9s.png", "t0.95s.webp", "t1s.png", "t1.05s.png"},
                             {"0.2.png", "0.30000000000000004.png", "0.4.png"},
                             {"1305031102.175304.png", "1305031102.211214.png", "1305031102.243211.png"},
                             {"1403636579763555584.png", "1403636579813555456.png", "1403636579863555584.png"},
                             {"cam0.8.jpg", "cam0.9.jpg", "cam0.10.jpg", "cam0.11.jpg"},
                             {"at_-5_take-9.png", "at_-5_take-10.png"},
                             {"cam2 (0).jpg", "cam2 (5).jpg", "cam2 (10).jpg"},
                             {"9_12-00-59.png", "10_12-01-00.png", "11_12-01-01.png"}}) {
    EXPECT_EQ(order_frames({names.rbegin(), names.rend()}), names);
  }
}

TEST(OrderFrames, RefusesWhatIsNotOneSequence) {
  for (const auto& [names, reason] : std::vector<std::pair<Names, std::string>>{
           {{"1.png", "2.png", "4.png"}, "2.png and 4.png are 2 apart, where most are 1"},
           {{"0.05.png", "0.1.png", "0.2.png", "0.25.png"}, "0.1.png and 0.2.png are 0.1 apart"},
           {{"0.9.png", "1.0.png", "2.5.png"}, "1.0.png and 2.5.png are 1.5 apart"},
           {{"1.png", "1.jpg", "2.png"}, "1.jpg and 1.png have the same number"},
           {{"-0.2.png", "-0.1.png"}, "minus sign"},
           {{"frame_-2.png", "frame_-1.png"}, "minus sign"},
           {{"1.png", "01.png"}, "have the same number"},
           {{"0.png", "1.png", "cover.png"}, "cover.png and 0.png differ in more than a number"},
           {{"left1.png", "right2.png"}, "differ in more than a number"},
           {{"a.png", "b.png"}, "differ in more than a number"},
           {{"cam0_0.png", "cam0_1.png", "cam1_0.png", "cam1_1.png"}, "several sequences"},
           {{"0_0.png", "0_1.png", "1_0.png", "1_1.png"}, "several sequences"}}) {
    EXPECT_THAT([&given = names] { order_frames(given); }, FailsWith(reason));
  }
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
