// A model of your own that keeps state: a one-layer causal decoder with a key/value cache. Its `prefill` entry point
// takes a prompt of any length up to a bound, and `decode` takes one token. It prints the tokens of greedy decoding.
//
//   own_decoder_cpp WEIGHTS.safetensors [NAME=VALUE]...
#include <algorithm>
#include <cmath>
#include <iostream>
#include <tachy/operations.hpp>

namespace {

using tachy::Graph;
using tachy::Integer;
using tachy::Value;

constexpr int64_t kVocabulary = 50;
constexpr int64_t kWidth = 96;
constexpr int64_t kHeadDim = 32;
constexpr int64_t kLongestPrompt = 16;
constexpr int64_t kContext = 24;
constexpr float kEpsilon = 1e-6F;

Value project(const Value& x, const std::string& name, int64_t outputs = kWidth) {
  return matmul(x, x.graph().weight(name, {outputs, kWidth}));
}

Value embed(const Value& tokens) { return take(tokens.graph().weight("embedding", {kVocabulary, kWidth}), tokens, 0); }

// RoPE's angles [rows, kHeadDim / 2] for the rows from `position` on.
Value rotary_angles(const Integer& position, int64_t rows) {
  const Graph& graph = position.graph();
  const Value frequencies = exp(range(graph, kHeadDim / 2) * (-2 * std::log(10000.0F) / kHeadDim));
  return (reshape(range(graph, rows), {rows, 1}) + position) * frequencies;
}

// x is [1, rows, kWidth]. Both entry points call this, and share the weights and the states that it names.
Value logits(Value x, const Integer& position) {
  const tachy::State keys = x.graph().state("keys", kContext, kWidth);
  const tachy::State values = x.graph().state("values", kContext, kWidth);
  const Value angles = rotary_angles(position, x.shape()[1]);
  const Value h = rms_norm(x, kEpsilon);
  const Value queries = rotate(project(h, "q"), angles, kHeadDim);
  write(keys, rotate(project(h, "k"), angles, kHeadDim), position);
  write(values, project(h, "v"), position);
  x = x + project(causal_attention(queries, keys, values, position, kHeadDim), "o");
  return project(rms_norm(x, kEpsilon), "head", kVocabulary);
}

int64_t most_likely_next(const tachy::Array& logits) {
  const auto last_row = logits.values.end() - kVocabulary;
  return std::max_element(last_row, logits.values.end()) - last_row;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc < 2) {
    std::cerr << "usage: own_decoder_cpp WEIGHTS.safetensors [NAME=VALUE]...\n";
    return 2;
  }
  try {
    const Graph graph(argv[1]);
    graph.entry("prefill");
    const Value prompt = with_length(embed(graph.input("tokens", {1, kLongestPrompt})), graph.integer("length"));
    graph.output("logits", logits(prompt, graph.integer("position")));
    graph.entry("decode");
    const Value last = embed(graph.input("token", {1, 1}));
    graph.output("logits", logits(last, graph.integer("position")));
    const tachy::Model model(graph, std::vector<std::string>(argv + 2, argv + argc));

    std::vector<int32_t> tokens{3, 14, 15, 9, 26};
    const auto length = static_cast<int64_t>(tokens.size());
    tokens.resize(kLongestPrompt);  // The padding may hold anything.
    auto outputs =
        model.run("prefill", tachy::Request().set("tokens", tokens).set("length", length).set("position", 0));
    for (int64_t position = length; position < kContext; ++position) {
      const int64_t token = most_likely_next(outputs.at("logits"));
      std::cout << token << '\n';
      outputs = model.run("decode", tachy::Request().set("token", token).set("position", position));
    }
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
