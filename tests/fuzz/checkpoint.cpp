// The small files of a checkpoint: its JSON, its statistics and its robot file.
#include <algorithm>
#include <cmath>
#include <vector>

#include "fuzz/fuzz.h"
#include "io/tensors/peft.h"
#include "io/tensors/quantized_weights.h"
#include "registry/registry.h"
#include "tasks/policy/metadata.h"
#include "tasks/policy/policy.h"

namespace tachy::fuzz {
namespace {

namespace fs = std::filesystem;

// A setting that is out of range may do its harm only when a request uses it.
void use(const PolicySpec& spec) {
  static const std::vector<uint8_t> pixels(size_t{8} * 8 * 3);
  require(!describe_policy(spec).empty());
  const Processor processor(spec, workspace() / "checkpoints.originals/lerobot/tokenizer.model");
  Observation observation{.state = std::vector(spec.state_width, 0.5F),
                          .prompt = "go",
                          .noise = std::vector(spec.settings.chunk * spec.settings.action_width, 0.5F),
                          .continuation = Continuation{std::vector(spec.action_width, 0.5F)}};
  for (const Camera& camera : spec.cameras) observation.images.emplace_back(camera.names.at(0), Frame{8, 8, pixels});
  std::ignore = processor.warnings(observation);
  const std::vector<float> actions = processor.finish(processor.prepare(observation).noise, observation);
  require(std::ranges::all_of(actions, [](float value) { return std::isfinite(value); }));
  std::ignore = processor.limits_reached(actions, observation.state);
}

}  // namespace

void read(std::string_view input) {
  static const fs::path root = workspace() / "checkpoints";
  static Replacer files(root);
  if (input.empty()) return;
  const fs::path file = files.replace(input);
  const fs::path folder = root / *file.lexically_relative(root).begin();
  if (file.filename() == "adapter_config.json") {
    io::read_adapter(folder);
  } else if (file.filename() == "model.safetensors.index.json") {
    io::read_weights(file);
  } else if (folder.filename().string().starts_with("quantized")) {
    io::read_model_weights(folder / "model.safetensors");
  } else {
    Options options;
    options.parse(policy::kRobot, (folder / "robot.json").string(), "robot");
    use(find_source(folder, &policy::kTask).open_as<PolicyModel>(options)->spec());
  }
}

}  // namespace tachy::fuzz
