#include "runtime/action_model.h"

#include <numeric>

#include "runtime/noise.h"
#include "support/files.h"

namespace tachy {
namespace {

using test::FailsWith;

constexpr pi05::Config kTiny{.vision = {72, 64, 1},
                             .language = {64, 128, 2},
                             .expert = {64, 128, 2},
                             .vocabulary = 256,
                             .image_size = 28,
                             .chunk = 3,
                             .steps = 2};

ActionModel load(const RequestRange& range) {
  nn::RandomWeights weights(1);
  return {weights, kTiny, range, {.device = Device::cpu}, no_progress};
}

ActionRequest request(int64_t cameras, int64_t tokens, int64_t frame_width = 30) {
  static const std::vector<uint8_t> pixels = [] {
    std::vector<uint8_t> ramp(1 << 16);
    std::iota(ramp.begin(), ramp.end(), 0);
    return ramp;
  }();
  ActionRequest request{{}, std::vector<int32_t>(tokens), seeded_noise(tokens, kTiny.chunk * kTiny.action_width)};
  for (int64_t i = 0; i < cameras; ++i) {
    request.frames.push_back({20, frame_width, std::span(pixels).subspan(100 * i, 20 * frame_width * 3)});
  }
  std::iota(request.tokens.begin(), request.tokens.end(), 1);
  return request;
}

TEST(ActionModel, PicksTheSmallestEntryPointThatFits) {
  const ActionModel model = load({.max_cameras = 2, .token_limit = 200});
  EXPECT_EQ(model.engine().plan().entries.size(), 6);
  for (const auto& [tokens, bucket] : {std::pair{1, 64}, {64, 64}, {65, 128}, {128, 128}, {129, 200}, {200, 200}}) {
    const size_t entry = model.write_inputs(std::array{request(2, tokens)}, model.engine().executor());
    EXPECT_EQ(model.engine().plan().entries[entry].name, fmt::format("act(cameras=2, tokens<={})", bucket));
  }
}

TEST(ActionModel, ANarrowRangeKeepsTheBucketOfTheWholeOne) {
  const ActionModel model = load({.min_cameras = 2, .max_cameras = 2, .min_tokens = 48, .max_tokens = 48});
  ASSERT_EQ(model.engine().plan().entries.size(), 1);
  EXPECT_EQ(model.engine().plan().entries[0].name, "act(cameras=2, tokens<=64)");
}

TEST(ActionModel, ARequestLeavesNothingForTheNext) {
  ActionModel model = load({.max_cameras = 2});
  const std::vector<float> first = model.act(request(1, 5));
  EXPECT_NE(model.act(request(1, 64)), first);
  EXPECT_NE(model.act(request(2, 200, 300)), first);
  EXPECT_EQ(model.act(request(1, 5)), first);
}

TEST(ActionModel, PaddingChangesNoAction) {
  const std::vector<float> unpadded = load({.token_limit = 5}).act(request(1, 5));
  EXPECT_THAT(load({}).act(request(1, 5)), testing::Pointwise(testing::FloatNear(1e-5F), unpadded));
}

TEST(ActionModel, RefusesWhatItWasNotLoadedFor) {
  ActionModel model = load({.token_limit = 8});
  const auto acting = [&](const ActionRequest& bad) { return [&model, bad] { model.act(bad); }; };
  const auto edited = [&](auto edit) {
    ActionRequest bad = request(1, 4);
    edit(bad);
    return acting(bad);
  };
  EXPECT_THAT(acting(request(0, 4)), FailsWith("0 cameras"));
  EXPECT_THAT(acting(request(2, 4)), FailsWith("2 cameras"));
  EXPECT_THAT(acting(request(1, 0)), FailsWith("0 tokens"));
  EXPECT_THAT(acting(request(1, 9)), FailsWith("9 tokens"));
  EXPECT_THAT(acting(request(1, 4, 0)), FailsWith("0x20"));
  EXPECT_THAT(acting(request(1, 4, 1000)), FailsWith("leaves no pixel"));
  EXPECT_THAT(edited([](ActionRequest& bad) { bad.frames[0].height = 21; }), FailsWith("expected 1890"));
  EXPECT_THAT(edited([](ActionRequest& bad) { bad.tokens[0] = 256; }), FailsWith("vocabulary"));
  EXPECT_THAT(edited([](ActionRequest& bad) { bad.noise.pop_back(); }), FailsWith("expected [3, 32]"));
}

}  // namespace
}  // namespace tachy
