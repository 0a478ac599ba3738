
#include <cmath>
#include <limits>
#include <numeric>

#include "engine/sampling.h"
#include "support/files.h"
#include "support/pi05.h"
#include "support/tensors.h"

namespace tachy {
namespace {

using test::FailsWith;
using test::LoadedPi05;

constexpr pi05::Config kTiny{.vision = {72, 64, 1},
                             .language = {64, 128, 2},
                             .expert = {64, 128, 2},
                             .vocabulary = 256,
                             .image_size = 28,
                             .chunk = 3,
                             .steps = 2};

LoadedPi05 load(const RequestRange& range) { return {kTiny, range}; }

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
  request.state = seeded_noise(tokens + 1000, kTiny.state_width);
  return request;
}

ActionRequest continued(ActionRequest request, int64_t rows, int64_t delay) {
  request.previous = seeded_noise(rows, rows * kTiny.action_width);
  request.delay = delay;
  return request;
}

constexpr ChunkingSettings kTrained{.mode = ChunkingSettings::Mode::trained};

TEST(ActionModel, PicksTheSmallestEntryPointThatFits) {
  const LoadedPi05 model = load({.max_cameras = 2, .token_limit = 200});
  EXPECT_EQ(model.engine().plan().entries.size(), 6);
  for (const auto& [tokens, bucket] : {std::pair{1, 64}, {64, 64}, {65, 128}, {128, 128}, {129, 200}, {200, 200}}) {
    const size_t entry = model.entry_for(std::array{request(2, tokens)});
    EXPECT_EQ(model.engine().plan().entries[entry].name, fmt::format("act(cameras=2, tokens<={})", bucket));
  }
}

TEST(ActionModel, ANarrowRangeKeepsTheBucketOfTheWholeOne) {
  const LoadedPi05 model = load({.min_cameras = 2, .max_cameras = 2, .min_tokens = 48, .max_tokens = 48});
  ASSERT_EQ(model.engine().plan().entries.size(), 1);
  EXPECT_EQ(model.engine().plan().entries[0].name, "act(cameras=2, tokens<=64)");
}

TEST(ActionModel, ARequestLeavesNothingForTheNext) {
  LoadedPi05 model = load({.max_cameras = 2});
  const std::vector<float> first = model.act(request(1, 5));
  EXPECT_NE(model.act(request(1, 64)), first);
  EXPECT_NE(model.act(request(2, 200, 300)), first);
  EXPECT_NE(model.act(continued(request(1, 5), 3, 1)), first);
  EXPECT_EQ(model.act(request(1, 5)), first);
}

TEST(ActionModel, PaddingChangesNoAction) {
  const std::vector<float> unpadded = load({.token_limit = 5}).act(request(1, 5));
  EXPECT_THAT(load({}).act(request(1, 5)), testing::Pointwise(testing::FloatNear(1e-5F), unpadded));
}

TEST(ActionModel, RefusesWhatItWasNotLoadedFor) {
  LoadedPi05 model = load({.token_limit = 8});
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
  EXPECT_THAT(acting(continued(request(1, 4), 4, 0)), FailsWith("at most 3 rows of 32"));
  EXPECT_THAT(acting(continued(request(1, 4), 2, -1)), FailsWith("delay is -1"));
  EXPECT_THAT(edited([](ActionRequest& bad) { bad.previous.resize(33); }), FailsWith("33 values"));
  EXPECT_THAT(edited([](ActionRequest& bad) { bad.previous.resize(32, NAN); }), FailsWith("previous chunk holds NaN"));
  EXPECT_THAT(edited([](ActionRequest& bad) { bad.horizon = -2; }), FailsWith("horizon is -2"));
  EXPECT_THAT([] { load({.max_batch = 0}); }, FailsWith("from 1 to 64"));
}

TEST(ActionModel, Pi0NeedsAWholeFiniteStateAndGuidance) {
  pi05::Config config = kTiny;
  config.variant = pi05::Config::Variant::pi0;
  LoadedPi05 model(config, {.token_limit = 8});
  ActionRequest bad = request(1, 4);
  bad.state.back() = INFINITY;
  EXPECT_THAT([&] { model.act(bad); }, FailsWith("state normalises to NaN or infinity"));
  bad.state.pop_back();
  EXPECT_THAT([&] { model.act(bad); }, FailsWith("31 values"));
  EXPECT_THAT([&] { test::pi05_graph(config, {.chunking = kTrained}); }, FailsWith("use guided mode"));
}

TEST(ActionModel, TrainedModeReturnsThePinnedRowsAndChangesNoFirstChunk) {
  LoadedPi05 model = load({.token_limit = 8, .chunking = kTrained});
  const ActionRequest pinned = continued(request(1, 4), 3, 2);
  const std::vector<float> actions = model.act(pinned);
  EXPECT_TRUE(std::equal(actions.begin(), actions.end() - kTiny.action_width, pinned.previous.begin()));
  EXPECT_NE(actions.back(), pinned.previous.back());
  EXPECT_EQ(model.act(request(1, 4)), load({.token_limit = 8}).act(request(1, 4)));
  EXPECT_THAT([&] { model.act(continued(request(1, 4), 1, 2)); }, FailsWith("at most 1"));
  EXPECT_THAT([&] { model.act(continued(request(1, 4), 3, 3)); }, FailsWith("at most 2"));
}

TEST(ActionModel, BatchesAddFewEntryPointsAndLittleInputMemory) {
  const LoadedPi05 single = load({.max_cameras = 2});
  const LoadedPi05 batched = load({.max_cameras = 2, .max_batch = 8});
  EXPECT_EQ(batched.engine().plan().entries.size(), 6 + 3 * 4);
  EXPECT_LT(batched.engine().plan().bytes(Region::input), single.engine().plan().bytes(Region::input) + 100'000);
}

class OnDevice : public testing::TestWithParam<std::tuple<Device, Precision>> {
 protected:
  void SetUp() override {
    if (options().device == Device::cpu) return;
    if (const auto reason = cuda::unavailable()) GTEST_SKIP() << "no GPU: " << *reason;
    if (options().precision == Precision::fp8 && !cuda::gpu().has_fp8()) GTEST_SKIP() << "the GPU has no FP8";
  }

  static EngineOptions options() { return {std::get<0>(GetParam()), std::get<1>(GetParam())}; }

  // Wide enough for narrow matmuls. A batch of four has too many rows for the kernels that one request uses.
  static pi05::Config wide() {
    pi05::Config config = kTiny;
    config.language = config.expert = {128, 256, 2};
    config.chunk = 20;
    return config;
  }

  static LoadedPi05 load(const pi05::Config& config, const RequestRange& range) { return {config, range, options()}; }

  static std::vector<ActionRequest> with_noise(std::vector<ActionRequest> requests) {
    for (size_t i = 0; i < requests.size(); ++i) requests[i].noise = seeded_noise(i, wide().chunk * kTiny.action_width);
    return requests;
  }

  static void expect_as_alone(LoadedPi05& model, const ActionRequest& request, const Outcome& outcome) {
    const std::vector<float> alone = model.act(request);
    ASSERT_EQ(outcome.actions.size(), alone.size()) << outcome.error;
    EXPECT_LE(test::error(test::Numbers(outcome.actions.begin(), outcome.actions.end()),
                          test::Numbers(alone.begin(), alone.end())),
              outcome.batch == 1 ? 0 : error_limit(std::get<1>(GetParam())));
  }

  static void expect_any_mix_as_alone(const pi05::Config& config, const ChunkingSettings& chunking) {
    LoadedPi05 model = load(config, {.max_cameras = 2, .token_limit = 70, .max_batch = 4, .chunking = chunking});
    const std::vector<ActionRequest> requests = with_noise(
        {request(2, 5), continued(request(1, 9), 20, 7), continued(request(2, 70, 7), 3, 1), request(2, 64, 300),
         request(1, 1, 20), continued(request(2, 33), 12, 0), continued(request(2, 2), 6, 6)});
    const std::vector<Outcome> outcomes = model.act_together(requests);
    std::vector<int64_t> batches;
    for (size_t i = 0; i < requests.size(); ++i) {
      expect_as_alone(model, requests[i], outcomes.at(i));
      batches.push_back(outcomes[i].batch);
    }
    EXPECT_THAT(batches, testing::ElementsAre(4, 2, 4, 4, 2, 4, 1));
  }
};

TEST_P(OnDevice, AGuidedBatchIsAsEachAlone) { expect_any_mix_as_alone(wide(), {}); }

TEST_P(OnDevice, ATrainedBatchIsAsEachAlone) { expect_any_mix_as_alone(wide(), kTrained); }

TEST_P(OnDevice, APi0BatchIsAsEachAlone) {
  pi05::Config config = wide();
  config.variant = pi05::Config::Variant::pi0;
  expect_any_mix_as_alone(config, {});
}

TEST_P(OnDevice, ABadRequestFailsByItself) {
  LoadedPi05 model = load(wide(), {.token_limit = 8, .max_batch = 4});
  std::vector<ActionRequest> requests =
      with_noise({request(1, 3), request(1, 9), request(1, 4), request(1, 8), request(1, 5)});
  std::ranges::fill(requests[2].noise, std::numeric_limits<float>::max());
  const std::vector<Outcome> outcomes = model.act_together(requests);
  EXPECT_THAT(outcomes[1].error, testing::HasSubstr("9 tokens"));
  EXPECT_THAT(outcomes[2].error, testing::HasSubstr("NaN or infinity"));
  EXPECT_TRUE(outcomes[1].actions.empty() && outcomes[2].actions.empty());
  for (const size_t i : {0, 3, 4}) {
    EXPECT_EQ(outcomes[i].batch, 4);
    expect_as_alone(model, requests[i], outcomes[i]);
  }
}

TEST_P(OnDevice, AnUncentredWhiteBorderIsAsOneDrawnInTheFrame) {
  pi05::Config config = kTiny;
  config.border = 1;
  config.centred = false;
  LoadedPi05 model = load(config, {.token_limit = 8});
  const int64_t side = config.image_size;
  for (const auto& [height, width] : {std::pair{int64_t{11}, side}, {side, 11}}) {
    ActionRequest padded = request(1, 4, 100);
    const std::span<const uint8_t> pixels = padded.frames[0].rgb.first(height * width * 3);
    padded.frames = {{height, width, pixels}};
    std::vector<uint8_t> square(side * side * 3, 255);
    for (int64_t y = 0; y < height; ++y) {
      std::copy_n(&pixels[y * width * 3], width * 3, &square[((side - height + y) * side + side - width) * 3]);
    }
    ActionRequest drawn = padded;
    drawn.frames = {{side, side, square}};
    EXPECT_EQ(model.act(padded), model.act(drawn));
  }
}

INSTANTIATE_TEST_SUITE_P(, OnDevice,
                         testing::Combine(testing::Values(Device::cpu, Device::cuda),
                                          testing::Values(Precision::fp32, Precision::bf16, Precision::fp8)),
                         [](const auto& info) {
                           return fmt::format("{}_{}", std::get<0>(info.param) == Device::cpu ? "cpu" : "cuda",
                                              precision_name(std::get<1>(info.param)));
                         });

}  // namespace
}  // namespace tachy
