// What the checkpoints of the policies that are built on PaliGemma have in common.
#pragma once

#include <filesystem>
#include <string>

#include "engine/checkpoint.h"
#include "nn/transformer/paligemma.h"
#include "tasks/policy/formats/lerobot_pipeline.h"
#include "tasks/policy/formats/robot_file.h"
#include "tasks/policy/policy_spec.h"

namespace tachy {

inline constexpr auto kVisionLayers = "paligemma_with_expert.paligemma.model.vision_tower.vision_model.encoder.layers.";
inline constexpr auto kLanguageLayers = "paligemma_with_expert.paligemma.model.language_model.layers.";
inline constexpr auto kTokenTable = "paligemma_with_expert.paligemma.model.language_model.embed_tokens.weight";
inline constexpr auto kLanguageHead = "paligemma_with_expert.paligemma.lm_head.weight";

// A tensor's name as openpi's PyTorch models have it.
std::string paligemma_name(std::string name);
// `layers` is such as `kVisionLayers`, and `first_mlp_matrix` the name of that matrix below it.
nn::paligemma::Stack measure_stack(const Checkpoint& checkpoint, const std::string& layers,
                                   const std::string& first_mlp_matrix);

// The rest is about LeRobot's folders.

int64_t read_image_size(const io::Json& resolution);
// Throws unless the tokenizer reads the text that the step `writer` writes.
void check_task_key(const LerobotPipeline& preprocessor, const std::string& writer);
// Throws if the folder may be from release 0.4, and the robot file does not say whether it is.
void settle_release(const std::filesystem::path& folder, const LerobotPipeline& preprocessor, RobotFile& robot,
                    const PolicySpec& spec);
// Those of the robot file's settings that follow from how LeRobot trains.
void add_lerobot_defaults(const io::Json& config, RobotFile& robot);

}  // namespace tachy
