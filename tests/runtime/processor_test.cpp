#include "runtime/processor.h"

#include "io/file.h"
#include "io/json.h"
#include "runtime/lerobot.h"
#include "runtime/prompt.h"
#include "support/files.h"

namespace tachy {
namespace {

template <class T>
std::vector<T> numbers(const io::Json& list) {
  std::vector<T> values;
  for (const io::Json& item : list.items()) values.push_back(static_cast<T>(item.number()));
  return values;
}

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
  return {read_lerobot_folder(folder.path()), std::nullopt};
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
    std::vector<float> first_action = processor.finish(actions, state);
    first_action.resize(processor.spec().action_width);
    EXPECT_EQ(first_action, numbers<float>(example["robot_action"]));
  }
}

TEST(Prompt, BinsRunFromMinusOneTo255) {
  const std::vector<double> state{-3e38F, -1.001F, -1, -1e-30F, 0, 0.9921F, 1, 3e38F};
  EXPECT_EQ(task_and_state_text("go", state), "Task: go, State: -1 -1 0 127 128 254 255 255;\nAction: ");
}

}  // namespace
}  // namespace tachy
