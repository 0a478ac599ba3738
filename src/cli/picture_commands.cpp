#include "cli/picture_commands.h"

#include <fmt/core.h>

#include <memory>

#include "cli/terminal.h"
#include "io/tensors/npy.h"

namespace tachy::cli {
namespace {

struct DrawArguments {
  std::string model;
  std::string out;
  std::string size = "1024x1024";
  std::optional<std::string> latents;
  PictureRequest request;
  PainterOptions painter;
  EngineOptions engine;
};

void draw(const DrawArguments& arguments) {
  io::check_png_path(arguments.out);
  PictureRequest request = arguments.request;
  const auto [width, height] = request.size = picture_size_named(arguments.size);
  Painter painter(arguments.model, arguments.painter, arguments.engine);
  if (arguments.latents)
    request.latents = io::read_npy(*arguments.latents, request.size.tokens(), painter.token_width());
  const Painting painting = painter.draw(request, show_progress);
  for (const std::string& warning : painting.warnings) notify("warning", warning);
  io::write_png(arguments.out, painting.image);
  notify("wrote", fmt::format("{}, {}x{}", arguments.out, width, height));
}

}  // namespace

void add_painter_flags(CLI::App& command, PainterOptions& options) {
  command.add_option("--lora", options.loras, "A LoRA to merge into FLUX; once for each")
      ->type_name("FILE[=STRENGTH]")
      ->allow_extra_args(false);
  command.add_option("--tile", options.tile, "Decode in tiles of this side; 0 for none (default: if memory is short)")
      ->type_name("PIXELS");
  command.add_option("--tokens", options.tokens, "Pad or cut FLUX's prompts to so many (default: 512)");
}

void add_picture_commands(CLI::App& app) {
  CLI::App& command = *app.add_subcommand("draw", "Turn a prompt into a picture");
  const auto given = std::make_shared<DrawArguments>();
  PictureRequest& request = given->request;
  command
      .add_option("MODEL", given->model,
                  "FLUX.1 or FLUX.2 klein: a diffusers folder, or the id of one in the hub's cache")
      ->required();
  command.add_option("--prompt", request.prompt, "What to draw")->required();
  command.add_option("--out", given->out, "Write the picture here")->type_name("FILE.png")->required();
  command.add_option("--size", given->size, "In multiples of 16 (default: 1024x1024)")->type_name("WxH");
  command.add_option("--steps", request.steps, "Of the sampler (default: 4; for dev 28, for klein base 50)");
  command.add_option("--guidance", request.guidance, "For dev (default: 3.5) and klein base (default: 4)");
  command
      .add_option("--compute-steps", request.computed_steps, "Only these of the steps: an approximation (default: all)")
      ->type_name("I,J,...|COUNT");
  auto* latents =
      command.add_option("--latents", given->latents, "The sampler's starting point")->type_name("FILE.npy");
  command.add_option("--seed", request.seed, "Of the noise (default: 0)")
      ->check(CLI::Range(int64_t{0}, INT64_MAX).description(""))
      ->excludes(latents);
  add_painter_flags(command, given->painter);
  add_precision_flags(command, given->engine, "bf16 on a GPU, fp32 on the CPU");
  add_device_flags(command, given->engine);
  command.callback([given] { draw(*given); });
}

}  // namespace tachy::cli
