// Runs a DINOv2 folder of transformers for tools/oracle/dinov2.py. It is built with the tests, and not installed.
//
// Reads "images" from a safetensors file, and writes tokens.npy and each layer's vision.N.npy. Prints the device, and
// how many of the plan's matmuls have operands of each type.
#include <CLI/CLI.hpp>
#include <nlohmann/json.hpp>

#include "cli/flags.h"
#include "io/json.h"
#include "io/npy.h"
#include "io/safetensors.h"
#include "models/dinov2/dinov2.h"
#include "runtime/engine.h"

namespace tachy {
namespace {

namespace fs = std::filesystem;

class StoredWeights final : public nn::WeightSource {
 public:
  explicit StoredWeights(const fs::path& folder) : tensors_(io::read_weights(io::find_weights(folder))) {}

  Value load(Graph& graph, const std::string& name, const Shape& shape) override {
    const auto found = tensors_.find(name);
    if (found == tensors_.end() || found->second.shape != shape) {
      throw Error("the checkpoint has no tensor {} of shape {}", name, to_string(shape));
    }
    return graph.tensor(name, found->second);
  }

 private:
  io::Tensors tensors_;
};

dinov2::Config read_config(const fs::path& folder) {
  const io::Json json = io::Json::read(folder / "config.json");
  const auto size = [&](const std::string& key) { return json[key].integer(1, 1 << 16); };
  if (json["hidden_act"].string() != "gelu") throw json["hidden_act"].unexpected("gelu");
  return {.width = size("hidden_size"),
          .hidden = size("hidden_size") * size("mlp_ratio"),
          .depth = size("num_hidden_layers"),
          .heads = size("num_attention_heads"),
          .patch = size("patch_size"),
          .grid = size("image_size") / size("patch_size"),
          .epsilon = static_cast<float>(json["layer_norm_eps"].number())};
}

void run(const fs::path& model, const fs::path& input, const fs::path& out, const EngineOptions& options) {
  const dinov2::Config config = read_config(model);
  StoredWeights weights(model);
  const HostTensor images = io::read_safetensors(input).at("images");
  const auto write_graph = [&] {
    std::vector<std::string> taps(config.depth);
    for (int64_t i = 0; i < config.depth; ++i) taps[i] = fmt::format("vision.{}", i);
    Graph graph(taps);
    graph.begin_entry("tokens");
    graph.output("tokens", dinov2::tokens(graph.input("images", images.dtype, images.shape), weights, config));
    return graph;
  };
  const Engine engine(write_graph, options, no_progress);
  const EntryPoint& entry = engine.plan().entries.front();
  engine.executor().write(entry.inputs.at("images").buffer, 0, images.as<std::byte>());
  engine.executor().run(0);
  for (const auto& [name, view] : entry.outputs) {
    std::vector<float> values(element_count(view.shape));
    engine.executor().read(view.buffer, 0, std::as_writable_bytes(std::span(values)));
    io::write_npy(out / (name + ".npy"), values, config.width);
  }

  std::map<std::string, int> matmuls;
  for (const Step& step : entry.steps) {
    if (const auto* matmul = std::get_if<Matmul>(&step.work)) {
      ++matmuls[fmt::format("{} x {}", to_string(matmul->x.dtype), to_string(matmul->w.dtype))];
    }
  }
  fmt::print("{}\n", nlohmann::json{{"device", engine.executor().usage().device}, {"matmuls", matmuls}}.dump());
}

}  // namespace
}  // namespace tachy

int main(int argc, char** argv) try {
  std::filesystem::path model;
  std::filesystem::path input;
  std::filesystem::path out;
  tachy::EngineOptions options;
  CLI::App app("Runs DINOv2 on normalised images.");
  app.add_option("MODEL", model)->required();
  app.add_option("IMAGES", input)->required();
  app.add_option("OUT", out)->required()->check(CLI::ExistingDirectory);
  tachy::cli::add_engine_flags(app, options);
  CLI11_PARSE(app, argc, argv);
  tachy::run(model, input, out, options);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
