// Runs a language model on token ids for tools/oracle/decoder.py. It is built with the tests, and not installed.
//
// TOKENS holds a sequence on each line. OUT gets the logits of them all, as a .npy; or with --greedy, a line is printed
// for each.
#include <fmt/ranges.h>

#include <fstream>
#include <iterator>
#include <sstream>

#include "cli/parser.h"
#include "io/tensors/npy.h"
#include "tasks/chat/language_model.h"

namespace tachy {
namespace {

constexpr auto kTokens = Option::path("tokens", "").mandatory().spelt("TOKENS");
constexpr auto kOut = Option::output("out", "");
constexpr auto kFirst = Option::integer("first", "The tokens before it only fill the caches", 0);
constexpr auto kChunk = Option::integer("chunk", "The most tokens in a run");
constexpr auto kGreedy = Option::integer("greedy", "Draw so many tokens instead");

void run(const Invocation& call) {
  const auto language = call.source->open_as<LanguageModel>(call.options);
  DecoderOptions options = language->decoder_options();
  options.longest_run = call.options.integer(kChunk);
  options.scores = !call.options.has(kGreedy);
  const DecoderGraph graph = language->graph(options);
  Runner runner(call.engine());
  TokenStream model(graph, runner);
  std::vector<float> logits;
  std::ifstream file(*call.options.text(kTokens));
  for (std::string line; std::getline(file, line);) {
    std::istringstream words(line);
    const std::vector<int32_t> tokens(std::istream_iterator<int32_t>(words), {});
    if (options.scores) {
      std::ranges::copy(model.score(tokens, call.options.integer(kFirst).value_or(0)), std::back_inserter(logits));
      continue;
    }
    const TokenSource::Start start = model.start(tokens, {.temperature = 0}, [] { return true; }).value();
    std::vector<int32_t> drawn{start.token};
    while (std::ssize(drawn) < *call.options.integer(kGreedy)) drawn.push_back(model.next());
    fmt::print(R"({{"reused": {}, "tokens": [{}]}}{})", start.reused, fmt::join(drawn, ", "), "\n");
  }
  if (options.scores) io::write_npy(*call.options.text(kOut), logits, graph.vocabulary);
}

Command command() {
  return {"run",
          "Runs a language model on token ids.",
          run,
          OptionTable{kTokens, kOut, kFirst, kChunk, kGreedy} + all_engine_options(),
          {Option::Use::load},
          &chat::kTask};
}

}  // namespace
}  // namespace tachy

int main(int argc, char** argv) {
  std::vector<std::string> arguments(argv, argv + argc);
  arguments.front() = "run";
  return tachy::cli::run_program({tachy::command()}, arguments);
}
