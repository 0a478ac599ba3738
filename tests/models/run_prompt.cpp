// Runs the tokenizers and text encoders of a FLUX folder for tools/oracle/prompts.py. It is built with the tests, and
// not installed.
//
// Reads a JSON list of prompts, and writes N.rows.npy and, for FLUX.1, N.pooled.npy. For each prompt it prints a line
// of JSON with the encoders' inputs and the warnings.
#include <nlohmann/json.hpp>

#include "cli/parser.h"
#include "engine/checkpoint.h"
#include "io/tensors/npy.h"
#include "models/flux/prompt.h"

namespace tachy {
namespace {

namespace fs = std::filesystem;

constexpr auto kFolder = Option::path("folder", "").mandatory().spelt("FOLDER");
constexpr auto kPrompts = Option::path("prompts", "").mandatory().spelt("PROMPTS");
constexpr auto kOut = Option::output("out", "").mandatory().spelt("OUT");
constexpr auto kRows = Option::integer("rows", "", 1, 512).mandatory();

void run(const Invocation& call) {
  const fs::path model = *call.options.text(kFolder);
  const fs::path out = *call.options.text(kOut);
  flux::TextConfig config =
      flux::read_text_config(model, exists(model / "text_encoder_2") ? flux::Family::flux1 : flux::Family::klein);
  config.rows = *call.options.integer(kRows);
  const flux::PromptTokenizer tokenizer(model, config);
  std::vector<std::string> parts{"text_encoder"};
  if (config.family == flux::Family::flux1) parts.emplace_back("text_encoder_2");
  Checkpoint weights(model, parts, io::OtherTypes::refuse, flux::usual_text_name, flux::kTextTies);
  weights.drop([&](const std::string& name) { return flux::is_unused_text(config, name); });
  weights.check_against([&](Graph& graph) { flux::encode_prompt(graph, weights, config); });
  const auto write_graph = [&] {
    Graph graph;
    graph.begin_entry("text");
    const flux::Prompt prompt = flux::encode_prompt(graph, weights, config);
    graph.output("rows", prompt.rows);
    if (config.pooled_width() > 0) graph.output("pooled", prompt.pooled);
    return graph;
  };
  const Engine engine(write_graph, call.engine(), no_progress);
  const Ports ports{engine.plan().entries.front(), engine.executor()};

  for (int index = 0; const io::Json& prompt : io::Json::read(*call.options.text(kPrompts)).items()) {
    const flux::PromptInputs inputs = tokenizer.encode(prompt.string());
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

Command command() {
  return {"run", "Runs FLUX's text encoders on prompts.", run,
          OptionTable{kFolder, kPrompts, kOut, kRows} + all_engine_options()};
}

}  // namespace
}  // namespace tachy

int main(int argc, char** argv) {
  std::vector<std::string> arguments(argv, argv + argc);
  arguments.front() = "run";
  return tachy::cli::run_program({tachy::command()}, arguments);
}
