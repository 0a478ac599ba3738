#include "tasks/policy/processing/processor.h"

#include "io/file.h"
#include "io/json.h"
#include "models/pi05/folder.h"
#include "support/files.h"
#include "support/json.h"
#include "tasks/policy/processing/prompt.h"

namespace tachy {
namespace {

using test::numbers;

Processor processor_normalising_by(const std::string& mode) {
  test::TemporaryFolder folder;
  copy(test::repository() / "tools/oracle/template", folder.path());
  for (const char* name : {"policy_preprocessor.json", "policy_postprocessor.json"}) {
    std::string text(io::map_file(folder.path() / name).bytes());
    const std::string usual = "QUANTILES";
    for (size_t at = text.find(usual); at != std::string::npos; at = text.find(usual, at + 1)) {
      text.replace(at, usual.size(), mode);
    }
    folder.write(name, text);
  }
  return {pi05::read_lerobot_folder(folder.path()).spec, std::nullopt};
}

// The states lie within an ulp of their bins' edges, so any other order of operations changes a token.
TEST(Processor, MatchesLerobotToTheBit) {
  const auto examples = io::Json::read(test::repository() / "tests/fixtures/lerobot/processing.json").items();
  ASSERT_FALSE(examples.empty());
  for (const io::Json& example : examples) {
    SCOPED_TRACE(example["mode"].string() + ": " + example["prompt"].string());
    const Processor processor = processor_normalising_by(example["mode"].string());
    const auto state = numbers<float>(example["state"]);
    EXPECT_EQ(processor.tokenize(example["prompt"].string(), state), numbers<int32_t>(example["tokens"]));

    auto actions = numbers<float>(example["action"]);
    actions.resize(processor.spec().settings.chunk * processor.spec().settings.action_width);
    std::vector<float> first_action = processor.finish(actions, {.state = state});
    first_action.resize(processor.spec().action_width);
    EXPECT_EQ(first_action, numbers<float>(example["robot_action"]));
  }
}

PolicySpec template_spec(const std::string& name) {
  PolicySpec spec = pi05::read_lerobot_folder(test::repository() / "tools/oracle" / name).spec;
  spec.tokenizer = test::repository() / "tools/oracle/template/tokenizer.model";
  return spec;
}

Observation any_observation() {
  static constexpr std::array<uint8_t, 3> kPixel{1, 2, 3};
  const Frame frame{1, 1, kPixel};
  return {{{"base_0_rgb", frame}, {"left_wrist_0_rgb", frame}, {"right_wrist_0_rgb", frame}},
          std::vector<float>(8),
          "go",
          std::vector<float>(50 * 32)};
}

TEST(Processor, TokenizesAndTruncatesAsLerobotsPi0) {
  PolicySpec spec = template_spec("template_pi0");
  spec.truncate_prompts = true;
  spec.allowed = {Risk::empty_prompt};
  const Processor processor(spec, std::nullopt);
  Observation observation = any_observation();
  for (const io::Json& example :
       io::Json::read(test::repository() / "tests/fixtures/lerobot/pi0_prompts.json").items()) {
    observation.prompt = example["prompt"].string();
    EXPECT_EQ(processor.prepare(observation).tokens, numbers<int32_t>(example["tokens"])) << observation.prompt;
  }
  EXPECT_THAT(processor.warnings(observation), testing::Contains(testing::HasSubstr("loses its end")));
}

TEST(Processor, ReanchorsThePreviousChunkAsLerobotDoes) {
  const auto example = io::Json::read(test::repository() / "tests/fixtures/lerobot/reanchoring.json");
  PolicySpec spec = template_spec("template");
  spec.relative_dimensions = {0, 1, 2, 4, 5, 6};
  spec.allowed = {Risk::far_state, Risk::far_previous_actions};
  Observation observation = any_observation();
  observation.state = numbers<float>(example["state"]);
  observation.continuation = {numbers<float>(example["previous"]), 1, 2};

  std::vector<float> expected;
  for (const io::Json& row : example["normalized"].items()) {
    std::ranges::copy(numbers<float>(row), std::back_inserter(expected));
    expected.resize(round_up(std::ssize(expected), 32));
  }
  const ActionRequest request = Processor(spec, std::nullopt).prepare(observation);
  EXPECT_EQ(request.previous, expected);
  EXPECT_EQ(request.delay, 1);
  EXPECT_EQ(request.horizon, 2);
}

TEST(Processor, PadsTheStateTextWithZeros) {
  PolicySpec spec = template_spec("template");
  spec.state = {};
  spec.pad_state_text = true;
  const Processor processor(spec, std::nullopt);
  std::string text = "Task: go, State: 0 0 0 0 0 0 0 0";
  for (int i = 8; i < 32; ++i) text += " 128";
  EXPECT_EQ(processor.tokenize("go", std::vector<float>(8, -1)), processor.tokenizer().encode(text + ";\nAction: "));
}

TEST(Processor, WarningsHoldNoValuesOfTheRequest) {
  Processor processor(template_spec("template"), std::nullopt);
  processor.allow_every_risk();
  Observation observation = any_observation();
  observation.state[0] = 90;
  const std::vector<std::string> first = processor.warnings(observation);
  EXPECT_THAT(first, testing::Contains(testing::HasSubstr("state[0] is far outside")));
  observation.state[0] = 91;
  EXPECT_EQ(processor.warnings(observation), first);
}

TEST(Processor, RefusesPromptsThatAreNotText) {
  const Processor processor(template_spec("template"), std::nullopt);
  const std::vector<float> state(8);
  EXPECT_THAT([&] { return processor.tokenize("caf\xe9", state); }, test::FailsWith("UTF-8"));
  EXPECT_THAT([&] { return processor.tokenize(std::string(1 << 20, 'a'), state); }, test::FailsWith("1048576 bytes"));
}

TEST(Prompt, BinsRunFromMinusOneTo255) {
  const std::vector<double> state{-3e38F, -1.001F, -1, -1e-30F, 0, 0.9921F, 1, 3e38F};
  EXPECT_EQ(task_and_state_text("go", state), "Task: go, State: -1 -1 0 127 128 254 255 255;\nAction: ");
}

}  // namespace
}  // namespace tachy
