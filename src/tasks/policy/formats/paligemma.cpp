#include "tasks/policy/formats/paligemma.h"

#include <fmt/format.h>

namespace tachy {
namespace {

namespace fs = std::filesystem;
using io::Json;

// LeRobot casts the whole model to its dtype, the buffer of rotary frequencies included.
bool is_bfloat16(const Json& config) {
  const auto dtype = config.find("dtype");
  std::string name = dtype ? dtype->string() : "float32";
  if (name.starts_with("torch.")) name.erase(0, name.find('.') + 1);
  if (name != "bfloat16" && name != "float32" && name != "float") throw dtype->unexpected(R"("float32" or "bfloat16")");
  return name == "bfloat16";
}

// Release 0.4 padded images and the state otherwise, and saved the same files as 0.5.0.
bool may_be_from_0_4(const fs::path& folder, const LerobotPipeline& preprocessor) {
  // From 0.5.1 on this step is saved, enabled or not, unless the run took its steps from an older base model.
  if (preprocessor.lists("relative_actions_processor")) return false;
  if (preprocessor.artifact("tokenizer_processor", "tokenizer_name")) return false;
  const fs::path record = folder / "train_config.json";
  const auto policy = fs::exists(record) ? Json::read(record).find("policy") : std::nullopt;
  return !policy || !policy->find("use_relative_actions");
}

}  // namespace

std::string paligemma_name(std::string name) {
  const auto respell = [&](const std::string& prefix, const std::string& usual) {
    if (name.starts_with(prefix)) name.replace(0, prefix.size(), usual);
  };
  respell("model.", "");                     // LeRobot's level above openpi's names.
  respell("action_time_mlp_", "time_mlp_");  // π0's name, which early π0.5 files kept.

  const std::string root = "paligemma_with_expert.paligemma.";
  // transformers 4.52 moved these.
  respell(root + "language_model.lm_head.", root + "lm_head.");
  respell(root + "language_model.model.", root + "model.language_model.");
  respell(root + "vision_tower.", root + "model.vision_tower.");
  respell(root + "multi_modal_projector.", root + "model.multi_modal_projector.");
  // transformers 5.6 dropped a level.
  const std::string tower = root + "model.vision_tower.";
  if (!name.starts_with(tower + "vision_model.")) respell(tower, tower + "vision_model.");
  return name;
}

nn::paligemma::Stack measure_stack(const Checkpoint& checkpoint, const std::string& layers,
                                   const std::string& first_mlp_matrix) {
  const auto has_layer = [&](int64_t index) {
    const std::string prefix = fmt::format("{}{}.", layers, index);
    const auto next = checkpoint.tensors().lower_bound(prefix);
    return next != checkpoint.tensors().end() && next->first.starts_with(prefix);
  };
  const Shape& mlp = checkpoint.matrix_shape(layers + first_mlp_matrix);
  nn::paligemma::Stack stack{.width = mlp[1], .hidden = mlp[0]};
  while (has_layer(stack.depth)) ++stack.depth;
  return stack;
}

int64_t read_image_size(const Json& resolution) {
  using nn::paligemma::kPatch;
  std::vector<int64_t> sides;
  for (const Json& side : resolution.items()) sides.push_back(side.integer(kPatch, 1024));
  if (sides.size() != 2 || sides[0] != sides[1] || sides[0] % kPatch != 0) {
    throw resolution.unexpected("a square of whole 14-pixel patches, such as [224, 224]");
  }
  return sides[0];
}

void check_task_key(const LerobotPipeline& preprocessor, const std::string& writer) {
  const auto key_of = [&](const std::string& step) {
    const auto key = preprocessor.setting(step, "task_key");
    return key ? key->string() : "task";
  };
  if (key_of("tokenizer_processor") != key_of(writer)) {
    throw Error("{}: the tokenizer's task_key is {:.100}, but the step before it writes {:.100}; expected the same",
                preprocessor.file(), io::json_string(key_of("tokenizer_processor")), io::json_string(key_of(writer)));
  }
}

void settle_release(const fs::path& folder, const LerobotPipeline& preprocessor, RobotFile& robot,
                    const PolicySpec& spec) {
  if (!may_be_from_0_4(folder, preprocessor)) return;
  const auto border = robot.find("border");
  const bool has_state_text = spec.prompt_format == PromptFormat::task_and_state;
  if (!border) {
    throw Error(
        "{} is from before LeRobot 0.5.1, and does not say which release trained the policy. Release 0.4 padded "
        "images{} differently, which changes the actions. In a robot file, set \"border\": -3 if 0.4 trained it, or "
        "\"border\": -1 if a later release did",
        preprocessor.file(), has_state_text ? " and the state" : "");
  }
  if (border->number() == -3 && has_state_text) robot.add_defaults(R"({"pad_state_text": true})", "LeRobot 0.4");
}

void add_lerobot_defaults(const Json& config, RobotFile& robot) {
  robot.add_defaults(R"({"truncate_prompts": false, "antialias": false, "border": -1})", "default");
  robot.add_defaults(fmt::format(R"({{"bf16_frequencies": {}}})", is_bfloat16(config)), "config.json's dtype");
}

}  // namespace tachy
