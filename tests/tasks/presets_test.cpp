// Against the answers of openpi's own configurations and transforms, on synthetic statistics.
#include "tasks/policy/formats/robot_presets.h"

#include <algorithm>
#include <deque>

#include "io/image/resize.h"
#include "models/pi05/folder.h"
#include "support/files.h"
#include "support/json.h"
#include "tasks/policy/processing/processor.h"

namespace tachy {
namespace {

namespace fs = std::filesystem;
using test::numbers;
using testing::FloatNear;
using testing::Pointwise;

fs::path fixture(const std::string& name) { return test::repository() / "tests/fixtures/openpi" / name; }

// As `frame` in tools/oracle/openpi_cases.py.
std::vector<uint8_t> noise_pixels(int64_t height, int64_t width, uint32_t count) {
  std::vector<uint8_t> rgb(height * width * 3);
  for (uint8_t& value : rgb) {
    value = count * count * 2654435761U >> 24;
    ++count;
  }
  return rgb;
}

uint32_t checksum(std::span<const uint8_t> bytes) {
  uint32_t value = 2166136261U;
  for (const uint8_t byte : bytes) value = (value ^ byte) * 16777619U;
  return value;
}

// Its weights are just those that tell the variant and the padded widths.
Processor open_preset(const std::string& preset, const std::string& asset) {
  test::TemporaryFolder folder;
  std::string header = R"({"action_in_proj.weight": {"dtype": "F32", "shape": [1, 32], "data_offsets": [0, 128]})";
  if (preset.starts_with("pi0_")) {
    header += R"(, "state_proj.weight": {"dtype": "F32", "shape": [1, 32], "data_offsets": [128, 256]})";
  }
  header += "}";
  header.resize(248, ' ');
  folder.write("model.safetensors", std::string("\xf8\0\0\0\0\0\0\0", 8) + header + std::string(256, '\0'));
  fs::create_directories(folder.path() / "assets" / asset);
  fs::copy(fixture("norm_stats.json"), folder.path() / "assets" / asset);
  PolicySpec spec = pi05::read_openpi_folder(folder.path(), preset).spec;
  spec.tokenizer = test::repository() / "tools/oracle/template/tokenizer.model";
  return {spec, std::nullopt};
}

void expect_as_in_openpi(const io::Json& example) {
  const Processor processor = open_preset(example["preset"].string(), example["asset"].string());
  const PolicySpec& spec = processor.spec();
  EXPECT_EQ(spec.settings.chunk, example["chunk"].number());
  EXPECT_EQ(spec.token_limit, example["token_limit"].number());
  EXPECT_EQ(spec.metadata, example["metadata"].text());

  Observation observation{.noise = std::vector<float>(spec.settings.chunk * 32)};
  EXPECT_NE(example.find("prompt").has_value(), spec.default_prompt.has_value());
  observation.prompt = spec.default_prompt ? *spec.default_prompt : example["prompt"].string();
  observation.continuation = {numbers<float>(example["previous"])};
  for (const std::string& key : spec.state_keys) {
    std::ranges::copy(numbers<float>(example["state"][key]), std::back_inserter(observation.state));
  }
  std::deque<std::vector<uint8_t>> pixels;
  for (const auto& [key, image] : example["images"].members()) {
    const auto given = numbers<int64_t>(image);
    pixels.push_back(noise_pixels(given[0], given[1], given[2]));
    observation.images.emplace_back(key, Frame{given[0], given[1], pixels.back()});
  }

  const ActionRequest request = processor.prepare(observation);
  std::vector<uint32_t> checksums(request.frames.size());
  std::ranges::transform(request.frames, checksums.begin(), checksum, &Frame::rgb);
  EXPECT_EQ(checksums, numbers<uint32_t>(example["frames"]));
  EXPECT_EQ(request.tokens, numbers<int32_t>(example["tokens"]));
  if (spec.settings.takes_state) {
    EXPECT_EQ(request.state, numbers<float>(example["model_state"]));
  }
  EXPECT_THAT(request.previous, Pointwise(FloatNear(1e-6F), numbers<float>(example["model_previous"])));
  EXPECT_THAT(processor.warnings(observation), testing::Not(testing::Contains(testing::HasSubstr("camera"))));

  auto actions = numbers<float>(example["action"]);
  actions.resize(spec.settings.chunk * 32);
  std::vector<float> first_action = processor.finish(actions, observation);
  first_action.resize(spec.action_width);
  EXPECT_THAT(first_action, Pointwise(FloatNear(1e-6F), numbers<float>(example["robot_action"])));
}

TEST(Presets, ProcessAsOpenpiDoes) {
  const std::vector<io::Json> examples = io::Json::read(fixture("processing.json")).items();
  // All but paligemma_diffusion_droid, whose transforms openpi itself cannot build, and π0-FAST's, which
  // tests/python/test_orbax.py compares.
  const auto fast = io::Json::read(test::repository() / "tests/fixtures/pi0_fast/openpi/presets.json").members();
  EXPECT_EQ(std::ssize(examples) + std::ssize(fast), std::ranges::count(preset_names(), ','));
  for (const io::Json& example : examples) {
    SCOPED_TRACE(example["preset"].string());
    expect_as_in_openpi(example);
  }
}

TEST(Presets, ShortNamesFollowTheWeights) {
  constexpr auto kPi0 = "pi0";
  constexpr auto kPi05 = "pi05";
  EXPECT_EQ(find_preset("libero", kPi0)->origin, "preset pi0_libero");
  EXPECT_EQ(find_preset("libero", kPi05)->origin, "preset pi05_libero");
  EXPECT_EQ(find_preset("aloha", kPi05)->origin, "preset pi05_aloha");
  EXPECT_THAT([] { find_preset("aloha", kPi0); }, test::FailsWith("pi0_aloha_sim"));
  EXPECT_THAT([] { find_preset("droid", kPi0); }, test::FailsWith("pi0_droid_jointpos_polaris"));
  EXPECT_THAT([] { find_preset("droid", kPi05); }, test::FailsWith("fits several"));
  EXPECT_THAT([] { find_preset("droid_finetune", kPi05); }, test::FailsWith("pi05_full_droid_finetune"));
  EXPECT_THAT([] { find_preset("paligemma_vq_droid", kPi0); }, test::FailsWith("has no preset"));
  EXPECT_FALSE(find_preset("aloha_sim", kPi05));
}

TEST(Presets, ScaleFramesWithPillowsBits) {
  const std::vector<io::Json> examples = io::Json::read(fixture("resized.json")).items();
  ASSERT_FALSE(examples.empty());
  for (const io::Json& example : examples) {
    const auto given = numbers<int64_t>(example);
    const io::Image image = io::fit_antialiased(noise_pixels(given[0], given[1], 0), given[0], given[1], 224);
    EXPECT_EQ(checksum(image.rgb), given[2]) << example.text();
  }
}

}  // namespace
}  // namespace tachy
