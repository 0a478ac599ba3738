#include "cli/infer_actions.h"

#include "cli/terminal.h"
#include "core/error.h"
#include "core/write_file.h"
#include "io/tensors/npy.h"
#include "tasks/video/inverse_dynamics.h"
#include "tasks/video/path_plot.h"

namespace tachy::cli {

void infer_actions(const InferActionsArguments& arguments, const EngineOptions& options) {
  check_writable(arguments.out);
  VideoActions model(arguments.model, arguments.task, options);
  const cosmos3::Domain domain = model.domain();
  if (arguments.plot) {
    check_writable(*arguments.plot);
    if (!has_path(domain)) throw Error("--plot draws the path of av or camera_pose, and the domain is {}", domain.name);
  }
  VideoRequest request{arguments.video, arguments.prompt, static_cast<uint64_t>(arguments.seed)};
  if (arguments.noise) request.noise = io::read_npy(*arguments.noise, arguments.task.chunk, domain.width);

  ClipWindows windows = model.open(request);
  for (const std::string& choice : windows.choices()) notify("using", choice);
  for (const std::string& warning : windows.warnings()) notify("warning", warning);
  const VideoOutcome outcome = model.infer(windows, show_progress);
  for (const std::string& warning : std::span(outcome.warnings).subspan(windows.warnings().size())) {
    notify("warning", warning);
  }
  io::write_npy(arguments.out, outcome.actions, domain.width);
  if (arguments.plot) write_file(*arguments.plot, plot_path(outcome.actions, domain, outcome.fps));
  notify("wrote", fmt::format("{}, float32 [{}, {}] at {:g} fps", arguments.out, windows.transitions(), domain.width,
                              outcome.fps));
}

}  // namespace tachy::cli
