#include "cli/video_commands.h"

#include <memory>

#include "cli/infer_actions.h"

namespace tachy::cli {

void add_video_task_flags(CLI::App& command, VideoTask& task) {
  command.add_option("--domain", task.domain, "Whose actions, such as av, camera_pose or droid_lerobot (default: av)");
  command.add_option("--viewpoint", task.viewpoint, "ego_view (default), third_person_view, wrist_view or concat_view");
  command.add_option("--fps", task.fps,
                     "Resample a file to this; or a folder's rate (default: 10 for av, else the file's own)");
  command.add_option("--chunk", task.chunk, "Actions in a window, a multiple of 4 (default: 60)");
  command.add_option("--resolution", task.resolution, "256, 480 (default), 704 or 720")->type_name("TIER");
  command
      .add_option_function<std::string>(
          "--compute-steps",
          [&task](const std::string& text) { task.computed_steps = computed_steps_named(text, kClipSteps); },
          "Only these of the 30 steps: an approximation, whose error `tachy check` measures (default: all)")
      ->type_name("I,J,...|COUNT");
}

void add_video_commands(CLI::App& app) {
  CLI::App& command = *app.add_subcommand("infer-actions", "Turn a video into the actions between its frames");
  const auto given = std::make_shared<InferActionsArguments>();
  const auto engine = std::make_shared<EngineOptions>();
  command.add_option("MODEL", given->model, "Cosmos3-Edge: a diffusers folder, or the id of one in the hub's cache")
      ->required();
  command.add_option("--video", given->video, "A video, or a folder of its frames as image files")
      ->type_name("FILE|DIR")
      ->required();
  command.add_option("--out", given->out, "Write the actions here")->type_name("FILE.npy")->required();
  command.add_option("--plot", given->plot, "Draw the path of av or camera_pose here")->type_name("FILE.svg");
  // An optional would take an empty prompt for none.
  command.add_option_function<std::string>(
      "--prompt", [given](const std::string& text) { given->prompt = text; },
      "What happens in the video (default: NVIDIA's sentence for av, else nothing)");
  add_video_task_flags(command, given->task);
  command.add_flag("--allow-clipping", given->task.allow_clipping,
                   "Warn of a value past its calibrated range, instead of failing");
  auto* noise = command.add_option("--noise", given->noise, "Every window's starting point")->type_name("FILE.npy");
  command.add_option("--seed", given->seed, "Of the noise (default: 0)")
      ->check(CLI::Range(int64_t{0}, INT64_MAX).description(""))
      ->excludes(noise);
  add_engine_flags(command, *engine);
  command.callback([given, engine] { infer_actions(*given, *engine); });
}

}  // namespace tachy::cli
