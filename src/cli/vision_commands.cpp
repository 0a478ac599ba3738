#include "cli/vision_commands.h"

#include <memory>

#include "cli/terminal.h"
#include "cli/workload.h"
#include "core/write_file.h"
#include "io/tensors/npy.h"
#include "tasks/vision/embedder.h"
#include "tasks/vision/upscaler.h"

namespace tachy::cli {
namespace {

struct EmbedArguments {
  EmbedRequest request;
  std::string out;
  EngineOptions engine;
};

struct UpscaleArguments {
  std::string model;
  std::string picture;
  std::string out;
  int64_t tile = 512;
  EngineOptions engine;
};

void run(const EmbedArguments& arguments) {
  // After `--out *.jpg`, it is the first picture.
  if (const std::filesystem::path out = arguments.out; out.has_extension() && out.extension() != ".npy") {
    throw Error("the features would be written to {}; expected a name that ends in .npy", arguments.out);
  }
  check_writable(arguments.out);
  const Features features = embed(arguments.request, arguments.engine, show_progress);
  io::write_npy(arguments.out, features.values, features.shape);
  notify("wrote", fmt::format("{}, float32 {}", arguments.out, to_string(features.shape)));
}

void run(const UpscaleArguments& arguments) {
  io::check_png_path(arguments.out);
  const auto [image, tiles] = upscale(arguments.model, io::read_image(arguments.picture, io::Grey::accept),
                                      arguments.tile, arguments.engine, show_progress);
  io::write_png(arguments.out, image);
  notify("wrote", fmt::format("{}, {}x{}{}", arguments.out, image.width, image.height,
                              tiles > 1 ? fmt::format(", from {} tiles", tiles) : ""));
}

void add_run_flags(CLI::App& command, EngineOptions& engine) {
  add_precision_flags(command, engine, "bf16 on a GPU, fp32 on the CPU");
  add_device_flags(command, engine);
}

void add_embed(CLI::App& app) {
  CLI::App& command = *app.add_subcommand("embed", "Turn pictures into features");
  const auto given = std::make_shared<EmbedArguments>();
  EmbedRequest& request = given->request;
  command
      .add_option("MODEL", request.model,
                  "DINOv2 or DINOv3: a Hugging Face folder, or the id of one in the hub's cache")
      ->required();
  command.add_option("PICTURE", request.pictures, "JPEG, PNG, WebP or BMP files")->required();
  command.add_option("--out", given->out, "Write the features here")->type_name("FILE.npy")->required();
  command.add_flag("--all-tokens", request.all_tokens, "Every token's features, not only the class token's");
  const auto read_size = [&request](const std::string& text) {
    const auto [width, height] = frame_size(text, "--size");
    request.size = {width, height};
  };
  command
      .add_option_function<std::string>("--size", read_size,
                                        "Scale whole pictures to this (default: as the model's preprocessor)")
      ->type_name("WxH");
  add_run_flags(command, given->engine);
  command.callback([given] { run(*given); });
}

void add_upscale(CLI::App& app) {
  CLI::App& command = *app.add_subcommand("upscale", "Enlarge a picture");
  const auto given = std::make_shared<UpscaleArguments>();
  command.add_option("MODEL", given->model, "Real-ESRGAN, BSRGAN or ESRGAN: a safetensors file")->required();
  command.add_option("PICTURE", given->picture, "A JPEG, PNG, WebP or BMP file")->required();
  command.add_option("--out", given->out, "Write the result here")->type_name("FILE.png")->required();
  command.add_option("--tile", given->tile,
                     "Cut a larger picture into tiles of at most this side; 0 for none (default: 512)");
  add_run_flags(command, given->engine);
  command.callback([given] { run(*given); });
}

}  // namespace

void add_vision_commands(CLI::App& app) {
  add_embed(app);
  add_upscale(app);
}

}  // namespace tachy::cli
