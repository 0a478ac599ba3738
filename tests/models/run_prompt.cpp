// Runs the tokenizers and text encoders of a FLUX folder for tools/oracle/prompts.py. It is built with the tests, and
// not installed.
//
// Reads a JSON list of prompts, and writes N.rows.npy and, for FLUX.1, N.pooled.npy. For each prompt it prints a line
// of JSON with the encoders' inputs and the warnings.
#include <CLI/CLI.hpp>
#include <nlohmann/json.hpp>

#include "cli/flags.h"
#include "engine/engine.h"
#include "engine/ports.h"
#include "io/tensors/npy.h"
#include "io/tensors/safetensors.h"
#include "models/flux/prompt.h"

namespace tachy {
namespace {

namespace fs = std::filesystem;

class TextWeights final : public nn::WeightSource {
 public:
  TextWeights(const fs::path& folder, const flux::TextConfig& config) {
    for (const std::string part : {"text_encoder", "text_encoder_2"}) {
      if (!exists(folder / part)) continue;
      for (const auto& [name, tensor] : io::read_weights(io::find_weights(folder / part))) {
        const std::string usual = flux::usual_text_name(fmt::format("{}.{}", part, name));
        if (!flux::is_unused_text(config, usual)) tensors_[usual] = tensor;
      }
    }
  }

  Value load(Graph& graph, const std::string& name, const Shape& shape) override {
    const auto found = tensors_.find(name);
    if (found == tensors_.end() || found->second.shape != shape) {
      throw Error("the checkpoint has no tensor {} of shape {}", name, to_string(shape));
    }
    asked_.insert(name);
    return graph.tensor(name, found->second);
  }

  void expect_all_read() const {
    for (const auto& [name, tensor] : tensors_) {
      if (!asked_.contains(name)) throw Error("nothing reads tensor {}", name);
    }
  }

 private:
  io::Tensors tensors_;
  std::set<std::string> asked_;
};

void run(const fs::path& model, const fs::path& prompts, const fs::path& out, int64_t rows,
         const EngineOptions& options) {
  flux::TextConfig config =
      flux::read_text_config(model, exists(model / "text_encoder_2") ? flux::Family::flux1 : flux::Family::klein);
  config.rows = rows;
  const PromptTokenizer tokenizer(model, config);
  TextWeights weights(model, config);
  const auto write_graph = [&] {
    Graph graph;
    graph.begin_entry("text");
    const flux::Prompt prompt = flux::encode_prompt(graph, weights, config);
    graph.output("rows", prompt.rows);
    if (config.pooled_width() > 0) graph.output("pooled", prompt.pooled);
    weights.expect_all_read();
    return graph;
  };
  const Engine engine(write_graph, options, no_progress);
  const Ports ports{engine.plan().entries.front(), engine.executor()};

  for (int index = 0; const io::Json& prompt : io::Json::read(prompts).items()) {
    const PromptInputs inputs = tokenizer.encode(prompt.string());
    nlohmann::json line{{"warnings", inputs.warnings}};
    for (const auto& [name, tensor] : inputs.tensors) {
      ports.write(name, tensor.as<int32_t>());
      line[name] = tensor.as<int32_t>();
    }
    ports.executor.run(0);
    for (const auto& [name, view] : ports.entry.outputs) {
      std::vector<float> values(element_count(view.shape));
      ports.read(name, std::span(values));
      io::write_npy(out / fmt::format("{}.{}.npy", index, name), values,
                    name == "rows" ? config.width() : config.pooled_width());
    }
    fmt::print("{}\n", line.dump());
    ++index;
  }
}

}  // namespace
}  // namespace tachy

int main(int argc, char** argv) try {
  std::filesystem::path model;
  std::filesystem::path prompts;
  std::filesystem::path out;
  int64_t rows = 0;
  tachy::EngineOptions options;
  CLI::App app("Runs FLUX's text encoders on prompts.");
  app.add_option("MODEL", model)->required();
  app.add_option("PROMPTS", prompts)->required();
  app.add_option("OUT", out)->required()->check(CLI::ExistingDirectory);
  app.add_option("--rows", rows)->required()->check(CLI::Range(1, 512));
  tachy::cli::add_engine_flags(app, options);
  CLI11_PARSE(app, argc, argv);
  tachy::run(model, prompts, out, rows, options);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
