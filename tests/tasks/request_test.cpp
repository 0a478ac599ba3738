#include "tasks/policy/request.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <random>

#include "engine/sampling.h"
#include "io/file.h"
#include "io/image/image.h"
#include "quant/formats.h"
#include "support/files.h"

namespace tachy {
namespace {

using test::FailsWith;
using testing::ElementsAre;
using testing::ElementsAreArray;
using testing::HasSubstr;
using testing::IsEmpty;

constexpr int64_t kHeight = 5;
constexpr int64_t kWidth = 7;

class RequestTest : public testing::Test {
 protected:
  RequestTest() {
    spec.cameras = {{"observation.images.top", {"observation.images.top"}},
                    {"observation.images.wrist", {"observation.images.wrist", "observation/hand_image"}}};
    spec.action_width = 2;
    spec.state_width = 3;
    spec.settings.chunk = 2;
    spec.settings.action_width = 3;
    std::ranges::generate(rgb, std::mt19937(1));
    fields = {
        {"observation.images.top", frame}, {"observation.state", array<float>("<f4", {2}, {1, 2})}, {"prompt", "go"}};
  }

  template <class T>
  ArrayView array(std::string_view type, Shape shape, std::vector<T> values, Shape strides = {}) {
    const auto kept = std::make_shared<std::vector<T>>(std::move(values));
    memory.push_back(kept);
    return {ElementType::parse(type), std::move(shape), std::move(strides), kept->data()};
  }
  ArrayView integer(int64_t value) { return array<int64_t>("<i8", {}, {value}); }
  ArrayView blank(std::string_view type, const Shape& shape) {
    return array<int64_t>(type, shape, {0}, Shape(shape.size(), 0));
  }
  // The test's frame, with each level converted.
  template <class T, class Convert>
  ArrayView frame_as(std::string_view type, bool channels_first, Convert convert) {
    std::vector<T> values(rgb.size());
    for (size_t i = 0; i < rgb.size(); ++i) {
      values[channels_first ? i % 3 * kHeight * kWidth + i / 3 : i] = static_cast<T>(convert(rgb[i]));
    }
    return array(type, channels_first ? Shape{3, kHeight, kWidth} : Shape{kHeight, kWidth, 3}, values);
  }

  void remove(const std::string& key) {
    std::erase_if(fields, [&](const Field& field) { return field.key == key; });
  }
  void set(const std::string& key, decltype(Field::value) value) {
    remove(key);
    fields.push_back({key, std::move(value)});
  }
  const Observation& read() { return request.emplace(fields, spec).observation(); }
  std::function<void()> reading() {
    return [this] { read(); };
  }
  void expect_usual_frame(const ArrayView& form) {
    set("observation.images.top", form);
    const Frame& result = read().images.at(0).second;
    EXPECT_EQ(Shape({result.height, result.width}), Shape({kHeight, kWidth})) << describe(form);
    EXPECT_THAT(result.rgb, ElementsAreArray(rgb)) << describe(form);
  }

  PolicySpec spec;
  std::array<uint8_t, kHeight * kWidth * 3> rgb{};
  ArrayView frame{ElementType::parse("|u1"), {kHeight, kWidth, 3}, {}, rgb.data()};
  std::vector<std::shared_ptr<void>> memory;
  std::vector<Field> fields;
  std::optional<Request> request;
};

TEST_F(RequestTest, DoesNotCopyADenseFrame) {
  EXPECT_EQ(read().images.at(0).second.rgb.data(), rgb.data());
  set("observation.images.top", ArrayView{frame.type, {1, kHeight, kWidth, 3}, {0, kWidth * 3, 3, 1}, rgb.data()});
  EXPECT_EQ(read().images.at(0).second.rgb.data(), rgb.data());
}

TEST_F(RequestTest, EveryTypeAndLayoutGivesTheSameFrame) {
  for (const bool first : {false, true}) {
    expect_usual_frame(frame_as<uint8_t>("|u1", first, std::identity()));
    expect_usual_frame(frame_as<int64_t>("<i8", first, std::identity()));
    expect_usual_frame(frame_as<uint16_t>(">u2", first, [](int level) { return level << 8; }));
    expect_usual_frame(frame_as<double>("<f8", first, [](double level) { return level / 255; }));
    expect_usual_frame(frame_as<uint16_t>("bf16", first, [](float level) { return to_bf16(level / 255); }));
    ArrayView batch = frame_as<float>("<f4", first, [](float level) { return level / 255; });
    batch.shape.insert(batch.shape.begin(), 1);
    expect_usual_frame(batch);
  }
}

TEST_F(RequestTest, RoundsFloatsAsTheTrainerDoes) {
  set("observation.images.top", array<float>("<f4", {1, 1, 3}, {0.999F, 0.5F, 1}));
  EXPECT_THAT(read().images[0].second.rgb, ElementsAre(255, 128, 255));
  spec.antialias = true;
  EXPECT_THAT(read().images[0].second.rgb, ElementsAre(254, 127, 255));
  expect_usual_frame(frame_as<float>("<f4", false, [](float level) { return level / 255; }));
}

TEST_F(RequestTest, FollowsNegativeStrides) {
  const std::vector<uint8_t> reversed(rgb.rbegin(), rgb.rend());
  expect_usual_frame({frame.type, frame.shape, {-kWidth * 3, -3, -1}, &reversed.back()});
}

TEST_F(RequestTest, DecodesImageBytes) {
  const auto path = test::repository() / "tests/fixtures/pi05/two_cameras/base_0_rgb.png";
  const io::MappedFile file = io::map_file(path);
  const std::vector<uint8_t> pixels = io::read_image(path).rgb;
  set("observation.images.top", file.bytes());
  EXPECT_TRUE(std::ranges::equal(read().images.at(0).second.rgb, pixels));
  set("observation.images.top", ArrayView{frame.type, {std::ssize(file.bytes()), 1}, {}, file.data.get()});
  EXPECT_TRUE(std::ranges::equal(read().images.at(0).second.rgb, pixels));
  set("observation.images.top", "top.png");
  EXPECT_THAT(reading(), FailsWith("the image 'observation.images.top' is not a JPEG, PNG, WebP or BMP"));
}

TEST_F(RequestTest, RefusesWhatIsNoColourFrame) {
  const std::vector<std::pair<ArrayView, std::string>> cases{
      {blank("|u1", {8, 8}), "is uint8 [8, 8]; expected RGB"},
      {blank("<u2", {8, 8, 1}), "not a grey, depth or RGBA frame"},
      {blank("|u1", {8, 8, 4}), "not a grey, depth or RGBA frame"},
      {blank("|u1", {0, 8, 3}), "not empty"},
      {blank("|u1", {2, 8, 8, 3}), "not a batch"},
      {blank("|u1", {3, 8, 3}), "whether channels come first or last"},
      {blank("|u1", {INT64_MAX, INT64_MAX, 3}), "Scale it down"},
      {blank("|b1", {8, 8, 3}), "is bool [8, 8, 3]"},
      {blank("<c8", {8, 8, 3}), "is neither numbers nor text"},
      {array<float>("<f4", {1, 1, 3}, {0, 1, 255}), "holds 255; expected integers from 0 to 255 or floats from 0 to 1"},
      {array<float>("<f4", {1, 1, 3}, {0, -1, 1}), "holds -1"},
      {array<float>("<f4", {1, 1, 3}, {0, NAN, 1}), "holds nan"},
      {array<uint16_t>("<u2", {1, 1, 3}, {0, 256, 1}), "holds 256"}};
  for (const auto& [form, message] : cases) {
    set("observation.images.top", form);
    EXPECT_THAT(reading(), FailsWith(message));
  }
}

TEST_F(RequestTest, BindsCamerasByNameOrItsLastParts) {
  for (const char* key : {"observation/images/wrist", "images.wrist", "wrist", "observation.hand_image"}) {
    fields.insert(fields.begin(), {key, blank("|u1", {9, 9, 3})});
    const auto& images = read().images;
    ASSERT_EQ(images.size(), 2);
    EXPECT_EQ(images[1].first, "observation.images.wrist");
    EXPECT_EQ(images[1].second.height, 9);
    remove(key);
  }
}

TEST_F(RequestTest, NamesAMisspeltCamera) {
  for (const decltype(Field::value)& image : {decltype(Field::value)(frame), {"\xFF\xD8\xFF"}}) {
    set("rist", image);
    EXPECT_THAT(reading(), FailsWith("camera 'rist' is unknown; expected images under observation.images.top, obs"));
    EXPECT_THAT(reading(), FailsWith("keys are [observation.images.top, observation.state, prompt, rist]"));
  }
}

TEST_F(RequestTest, WarnsOfASpareImageOnceEveryCameraHasOne) {
  set("wrist", frame);
  set("side", frame);
  EXPECT_EQ(read().images.size(), 2);
  EXPECT_THAT(request->warnings(), ElementsAre(HasSubstr("'side' is ignored")));
}

TEST_F(RequestTest, RefusesNoCameraAndOneThatIsAmbiguousOrGivenTwice) {
  set("top", frame);
  EXPECT_THAT(reading(), FailsWith("'observation.images.top' and 'top' are the same camera"));
  remove("observation.images.top");
  spec.cameras[1].names = {"other.top"};
  EXPECT_THAT(reading(), FailsWith("camera 'top' is ambiguous"));
  remove("top");
  EXPECT_THAT(reading(), FailsWith("there is no image"));
}

TEST_F(RequestTest, IgnoresExtraKeys) {
  set("depth", blank("<u2", {8, 8}));
  set("poses", blank("<f8", {3, 4, 4}));
  set("robot", "so101");
  spec.ignored_cameras = {"images/low"};
  set("low", frame);
  set("anything", blank("|O", {}));
  EXPECT_EQ(read().images.size(), 1);
  EXPECT_THAT(request->warnings(), IsEmpty());
}

TEST_F(RequestTest, EveryTypeGivesTheSameState) {
  for (const ArrayView& form :
       {array<double>("<f8", {2}, {1, -2}), array<int32_t>("<i4", {1, 2}, {1, -2}),
        array<int8_t>("|i1", {2}, {1, 9, -2}, {2}), array<uint16_t>("<f2", {2}, {0x3C00, 0xC000}),
        array<uint32_t>(">f4", {2}, {0x803F, 0xC0})}) {
    set("observation.state", form);
    EXPECT_THAT(read().state, ElementsAre(1, -2)) << describe(form);
  }
  set("observation.state", array<uint16_t>("<f2", {3}, {1, 0x7BFF, 0xFC00}));
  EXPECT_THAT(read().state, ElementsAre(0x1p-24, 65504, -INFINITY));
}

TEST_F(RequestTest, JoinsTheStateInThePolicysOrder) {
  spec.state_keys = {"observation/joints", "observation/gripper"};
  set("observation.gripper", array<double>("<f8", {}, {0.5}));
  set("state", array<float>("<f4", {3}, {7, 8, 9}));
  EXPECT_THAT(reading(), FailsWith("no 'observation/joints'; expected the state under observation/joints and obs"));
  set("observation/joints", array<float>("<f4", {2}, {3, 4}));
  EXPECT_THAT(read().state, ElementsAre(3, 4, 0.5));
  remove("observation/joints");
  remove("observation.gripper");
  EXPECT_THAT(read().state, ElementsAre(7, 8, 9));
}

TEST_F(RequestTest, RefusesAStateThatIsNoVector) {
  set("observation.state", blank("<f4", {2, 4}));
  EXPECT_THAT(reading(), FailsWith("'observation.state' is float32 [2, 4]; expected a vector"));
  set("observation.state", blank("<f4", {int64_t{1} << 40}));
  EXPECT_THAT(reading(), FailsWith("expected a vector"));
  set("observation.state", "1,2");
  EXPECT_THAT(reading(), FailsWith("is text or bytes"));
  set("observation/state", blank("<f4", {2}));
  EXPECT_THAT(reading(), FailsWith("'observation.state' twice"));
}

TEST_F(RequestTest, ReadsNumpyStrings) {
  set("prompt", array<char32_t>("<U6", {}, {U'a', U'é', U'杯', U'🤖', 0, 0}));
  EXPECT_EQ(read().prompt, "aé杯🤖");
  set("prompt", array<char>("|S3", {1}, {'u', 'p', 0}));
  EXPECT_EQ(read().prompt, "up");
  for (const ArrayView& form : {array<char32_t>("<U1", {}, {0xD800}), blank("<U1", {2}), integer(1)}) {
    set("prompt", form);
    EXPECT_THAT(reading(), FailsWith("expected one string"));
  }
}

TEST_F(RequestTest, TakesThePromptOrTheTaskOrTheDefault) {
  set("task", "stop");
  EXPECT_THAT(reading(), FailsWith("'prompt' and 'task' differ"));
  remove("prompt");
  spec.default_prompt = "wait";
  EXPECT_EQ(read().prompt, "stop");
  remove("task");
  EXPECT_EQ(read().prompt, "wait");
  spec.default_prompt.reset();
  EXPECT_THAT(reading(), FailsWith("no 'prompt' or 'task'"));
  const std::string endless(100'000, 'a');
  set("task", endless);
  EXPECT_THAT(reading(), FailsWith("Shorten the prompt"));
}

TEST_F(RequestTest, NoiseIsGivenOrSeededOrFresh) {
  const std::vector<float> fresh = read().noise;
  EXPECT_EQ(fresh.size(), 6);
  EXPECT_NE(read().noise, fresh);
  set("seed", array<uint64_t>("<u8", {}, {UINT64_MAX}));
  EXPECT_EQ(read().noise, seeded_noise(UINT64_MAX, 6));
  set("seed", integer(-1));
  EXPECT_THAT(reading(), FailsWith("'seed' is -1; expected an integer from 0"));
  set("noise", array<double>("<f8", {1, 2, 3}, {1, 4, 2, 5, 3, 6}, {0, 8, 16}));
  EXPECT_THAT(reading(), FailsWith("both 'noise' and 'seed'"));
  remove("seed");
  EXPECT_THAT(read().noise, ElementsAre(1, 2, 3, 4, 5, 6));
  set("noise", blank("<f4", {3, 2}));
  EXPECT_THAT(reading(), FailsWith("'noise' is float32 [3, 2]; expected floats [2, 3]"));
}

TEST_F(RequestTest, NamesAKeyThatLooksMeantForAnAbsentOne) {
  const auto expect_refused = [&](const std::string& key, const decltype(Field::value)& value, const char* meant) {
    set(key, value);
    EXPECT_THAT(reading(), FailsWith(fmt::format("no '{}', but has '{}'", meant, key)));
    spec.ignored_keys = {key};
    EXPECT_NO_THROW(read());
    remove(key);
  };
  spec.default_prompt = "wait";
  remove("prompt");
  for (const char* key : {"promt", "Prompt", "tasks", "observation/task", "instruction"}) {
    expect_refused(key, "go", "prompt");
  }
  const ArrayView rows = blank("<f4", {1, 2});
  for (const char* key : {"previous_action", "previousActions", "prev_chunk_left_over", "rtc/previous_actions"}) {
    expect_refused(key, rows, "previous_actions");
  }
  set("previous_actions", rows);
  for (const char* key : {"inference_dealy", "delay"}) expect_refused(key, integer(1), "inference_delay");
  expect_refused("execution_horizont", integer(1), "execution_horizon");

  for (const char* key : {"mask", "task_index", "actions", "previous_action"}) set(key, rows);
  EXPECT_EQ(read().prompt, "wait");
}

TEST_F(RequestTest, ReadsAContinuation) {
  set("inference_delay", integer(1));
  EXPECT_THAT(reading(), FailsWith(R"("allow": ["delay_without_previous_actions"])"));
  spec.allowed = {Risk::delay_without_previous_actions};
  EXPECT_FALSE(read().continuation);
  EXPECT_THAT(request->warnings(), ElementsAre(HasSubstr("without 'previous_actions'")));
  spec.allowed = {};
  set("previous_actions", blank("<f4", {0, 2}));
  EXPECT_FALSE(read().continuation);
  set("previous_actions", array<double>("<f8", {1, 2}, {3, 4}));
  EXPECT_THAT(read().continuation.value().previous, ElementsAre(3, 4));
  EXPECT_EQ(read().continuation->delay, 1);
  EXPECT_FALSE(read().continuation->horizon);
  set("execution_horizon", integer(5));
  EXPECT_EQ(read().continuation->horizon, 5);
  set("previous_actions", blank("<f4", {2, 3}));
  EXPECT_THAT(reading(), FailsWith("expected [rows, 2]"));
  set("inference_delay", array<double>("<f8", {}, {0.04}));
  EXPECT_THAT(reading(), FailsWith("'inference_delay' is float64 []; expected an integer"));
}

}  // namespace
}  // namespace tachy
