#include "models/pi0_fast/folder.h"

#include <algorithm>
#include <array>

#include "engine/settings.h"
#include "io/hub.h"
#include "models/pi0_fast/prompt.h"
#include "tasks/policy/formats/lerobot.h"
#include "tasks/policy/formats/openpi.h"
#include "tasks/policy/formats/paligemma.h"
#include "tasks/policy/formats/robot_settings.h"

namespace tachy::pi0_fast {
namespace {

namespace fs = std::filesystem;
using io::Json;

constexpr auto kPromptStep = "pi0_fast_prepare_state_tokenizer_processor_step";
constexpr auto kActionStep = "action_tokenizer_processor";
constexpr int64_t kMaxSkipped = 1 << 20;

// `name` is a folder, from `home` on; or else a model in the hub's cache.
fs::path locate_action_tokenizer(const Json& name, const fs::path& home) {
  if (std::error_code unreadable; fs::is_directory(home / name.string(), unreadable)) return home / name.string();
  if (const auto downloaded = io::find_model(name.string())) return *downloaded;
  throw name.unexpected(
      "a folder, or a model in the hub's cache. Get the action tokenizer that training used with `hf download`, or "
      "give "
      R"(its folder as "action_tokenizer" in a robot file)");
}

// Training encodes with the processor's step, so that decides and config.json does not.
fs::path find_action_tokenizer(const fs::path& folder, const LerobotPipeline& preprocessor, const RobotFile& robot) {
  const auto given = robot.find("action_tokenizer");
  const auto saved = preprocessor.artifact(kActionStep, "action_tokenizer_name");
  if (saved && fs::is_directory(*saved)) {
    if (given) throw given->unexpected("it to be left out: the checkpoint has its own");
    return *saved;
  }
  if (given) return locate_action_tokenizer(*given, robot.folder());
  if (saved) throw Error("{} is missing, though training saved it. Copy that folder from the run", saved->string());
  if (const auto name = preprocessor.setting(kActionStep, "action_tokenizer_name"))
    return locate_action_tokenizer(*name, folder);
  throw Error(R"({} names no action tokenizer. Give its folder as "action_tokenizer" in a robot file)",
              preprocessor.file());
}

ReplySettings read_reply_settings(const Json& config, const LerobotPipeline& preprocessor) {
  if (const auto temperature = config.find_set("temperature")) {
    throw temperature->unexpected("0: only greedy decoding is supported");
  }
  ReplySettings reply;
  reply.max_tokens = size_or(config, "max_decoding_steps", reply.max_tokens, kMaxTokens);
  reply.needs_opening = flag_or(config, "validate_action_token_prefix", reply.needs_opening);
  const auto trained = preprocessor.setting(kActionStep, "fast_skip_tokens");
  if (trained) reply.skipped_tokens = trained->integer(0, kMaxSkipped);
  const auto stated = config.find("fast_skip_tokens");
  if (stated && stated->integer(0, kMaxSkipped) != reply.skipped_tokens) {
    throw stated->unexpected(
        fmt::format("{}, as in {}, which training used", reply.skipped_tokens, preprocessor.file()));
  }
  return reply;
}

LerobotPipeline read_preprocessor(const fs::path& folder) {
  constexpr auto kSteps = std::to_array<LerobotPipeline::Expected>({{"rename_observations_processor"},
                                                                    {"relative_actions_processor"},
                                                                    {"normalizer_processor", true},
                                                                    {kPromptStep, true},
                                                                    {"tokenizer_processor", true},
                                                                    {kActionStep, true}});
  return {folder / "policy_preprocessor.json", kSteps};
}

std::vector<int64_t> read_black_cameras(const Json& list, int64_t cameras) {
  std::vector<int64_t> places;
  for (const Json& place : list.items()) {
    const int64_t last = std::min(cameras + std::ssize(places), kMaxCameras - 1);
    places.push_back(place.integer(places.empty() ? 0 : places.back() + 1, last));
  }
  return places;
}

// What both trainers' folders end with.
void finish(const RobotFile& robot, Saved& saved) {
  PolicySpec& spec = saved.spec;
  if (spec.truncate_prompts) throw robot["truncate_prompts"].unexpected("false: π0-FAST needs its prompt's end");
  spec.settings.action_width = spec.action_width;  // Its actions are not padded.
  if (spec.allowed.contains(Risk::coefficient_count)) {
    spec.warnings.emplace_back(
        "a reply with too few or too many coefficients is padded or cut, and may move the wrong joints");
  }
}

}  // namespace

Saved read_lerobot_folder(const fs::path& folder, const std::optional<std::string>& robot_name) {
  const Json config = Json::read(folder / "config.json");
  refuse_unknown_switches(config, {"use_amp", "use_kv_cache", "use_peft", "use_relative_actions"});
  Saved saved;
  PolicySpec& spec = saved.spec;
  PolicySettings& settings = spec.settings;
  settings.chunk = size_or(config, "chunk_size", settings.chunk, kMaxChunk);
  settings.state_width = size_or(config, "max_state_dim", settings.state_width, kMaxWidth);
  settings.action_width = kMaxWidth;
  if (const auto field = config.find("image_resolution")) settings.image_size = read_image_size(*field);
  read_common_settings(folder, config, spec);

  RobotFile robot(robot_name, kType);
  refuse_recorded_settings(robot);
  const LerobotPipeline preprocessor = read_preprocessor(folder);
  check_task_key(preprocessor, kPromptStep);
  read_processors(folder, config, preprocessor, robot, spec);
  spec.processing = std::make_shared<LerobotPrompt>();
  ++spec.token_limit;  // For the token that it adds.
  saved.reply = read_reply_settings(config, preprocessor);
  saved.reply.action_tokenizer = find_action_tokenizer(folder, preprocessor, robot);

  settle_release(folder, preprocessor, robot, spec);
  robot.add_defaults(R"({"pad_state_text": false})", "default");
  add_lerobot_defaults(config, robot);
  apply_robot_settings(robot, spec, {"antialias", "border", "pad_state_text", "bf16_frequencies", "action_tokenizer"});
  saved.config.bf16_frequencies = robot["bf16_frequencies"].boolean();
  finish(robot, saved);
  return saved;
}

Saved read_openpi_folder(const fs::path& folder, const std::optional<std::string>& robot_name) {
  Saved saved;
  PolicySpec& spec = saved.spec;
  spec.settings.action_width = kMaxWidth;
  spec.settings.needs_every_camera = true;  // openpi's decoding does not allow for a masked one.
  spec.processing = std::make_shared<OpenpiPrompt>();

  RobotFile robot = read_openpi_robot(folder, robot_name, kType);
  robot.add_defaults(
      R"({"normalization": "QUANTILES", "state_in_prompt": true, "token_limit": 250,
          "action_tokenizer": "physical-intelligence/fast"})",
      "openpi's default for π0-FAST");
  if (!robot["state_in_prompt"].boolean()) throw robot["state_in_prompt"].unexpected("true, as for every π0-FAST");
  read_openpi_settings(folder, robot, spec);
  saved.config.black_cameras = read_black_cameras(robot["black_cameras"], std::ssize(spec.cameras));
  // openpi's decoding skips a position after the prompt, although its training does not.
  saved.reply.position_gap = 1;
  saved.reply.action_tokenizer = locate_action_tokenizer(robot["action_tokenizer"], robot.folder());
  apply_robot_settings(robot, spec, {"aloha", "antialias", "black_cameras", "action_tokenizer"});
  finish(robot, saved);
  return saved;
}

}  // namespace tachy::pi0_fast
