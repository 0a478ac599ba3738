// The expected texts are those of diffusers' `_build_action_json_prompt`.
#include "models/cosmos3/caption.h"

#include <gtest/gtest.h>

#include "support/files.h"

namespace tachy::cosmos3 {
namespace {

using testing::HasSubstr;

TEST(Caption, IsDiffusersForTheStockClip) {
  EXPECT_EQ(write_caption("Drive", "wrist_view", {}, 10),
            R"({"cinematography": {"framing": "This video is captured from a wrist-mounted camera."}, )"
            R"("actions": [{"time": "0:00-0:06", "description": "Drive."}], "duration": "6s", "fps": 10.0, )"
            R"("resolution": {"H": 480, "W": 832}, "aspect_ratio": "16,9"})");
}

TEST(Caption, StripsAndEscapesAsPythonDoes) {
  const auto of = [](std::string_view prompt) { return write_caption(prompt, "ego_view", {}, 10); };
  EXPECT_THAT(of("\u3000\x1f a\"\\/\x7f\n🙂?\u0085"), HasSubstr(R"("description": "a\"\\/\u007f\n\ud83d\ude42?"})"));
  EXPECT_THAT(of("\u200b "), HasSubstr(R"("description": "\u200b."})"));
  EXPECT_THAT(of(" \t"), HasSubstr(R"("description": ""})"));
  EXPECT_THAT([&] { of("caf\xe9"); }, test::FailsWith("not UTF-8"));
}

TEST(Caption, RoundsTimesAsPythonDoes) {
  const auto of = [](int64_t frames, double fps) { return write_caption("", "ego_view", {.frames = frames}, fps); };
  EXPECT_THAT(of(5, 2), HasSubstr(R"("0:00-0:02")"));
  EXPECT_THAT(of(61, 0.9), HasSubstr(R"("0:00-1:08", "description": ""}], "duration": "67s", "fps": 0.9,)"));
  EXPECT_THAT(of(61, 30000.0 / 1001), HasSubstr(R"("fps": 29.97002997002997,)"));
}

}  // namespace
}  // namespace tachy::cosmos3
