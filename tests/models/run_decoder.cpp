// Runs a language model on token ids for tools/oracle/decoder.py. It is built with the tests, and not installed.
//
// TOKENS holds a sequence on each line. OUT gets the logits of them all, as a .npy; or with --greedy, a line is printed
// for each.
#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <fstream>
#include <iterator>
#include <sstream>

#include "cli/flags.h"
#include "io/tensors/npy.h"
#include "models/decoder/checkpoint.h"
#include "models/decoder/model.h"

namespace tachy {
namespace {

struct Arguments {
  std::filesystem::path model;
  std::filesystem::path tokens;
  std::filesystem::path out;
  int64_t first = 0;
  int64_t greedy = 0;
  DecoderProbes probes;
  LanguageOptions language;
  EngineOptions engine;
};

void run(Arguments arguments) {
  decoder::Checkpoint checkpoint(arguments.model);
  arguments.probes.scores = arguments.greedy == 0;
  DecoderModel model(checkpoint, checkpoint.config(), arguments.language, arguments.engine, no_progress,
                     arguments.probes);
  std::vector<float> logits;
  std::ifstream file(arguments.tokens);
  for (std::string line; std::getline(file, line);) {
    std::istringstream words(line);
    const std::vector<int32_t> tokens(std::istream_iterator<int32_t>(words), {});
    if (arguments.probes.scores) {
      std::ranges::copy(model.score(tokens, arguments.first), std::back_inserter(logits));
      continue;
    }
    const TokenSource::Start start = model.start(tokens, {.temperature = 0}, [] { return true; }).value();
    std::vector<int32_t> drawn{start.token};
    while (std::ssize(drawn) < arguments.greedy) drawn.push_back(model.next());
    fmt::print(R"({{"reused": {}, "tokens": [{}]}}{})", start.reused, fmt::join(drawn, ", "), "\n");
  }
  if (arguments.probes.scores) io::write_npy(arguments.out, logits, checkpoint.config().vocabulary);
}

}  // namespace
}  // namespace tachy

int main(int argc, char** argv) try {
  tachy::Arguments arguments;
  CLI::App app("Runs a language model on token ids.");
  app.add_option("MODEL", arguments.model)->required();
  app.add_option("TOKENS", arguments.tokens)->required()->check(CLI::ExistingFile);
  app.add_option("--out", arguments.out);
  app.add_option("--first", arguments.first, "The tokens before it only fill the caches");
  app.add_option("--chunk", arguments.probes.longest_run, "The most tokens in a run");
  app.add_option("--greedy", arguments.greedy, "Draw so many tokens instead");
  tachy::cli::add_language_flags(app, arguments.language);
  tachy::cli::add_engine_flags(app, arguments.engine);
  CLI11_PARSE(app, argc, argv);
  tachy::run(arguments);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
