#include "tools/quant/quantiser_graph.h"

#include <fmt/core.h>

#include "tools/quant/producers.h"

namespace tachy::tools {
namespace {

constexpr std::array kFormats{Format::fp8, Format::int8, Format::mxfp8, Format::nvfp4, Format::mxfp4};
constexpr int64_t kRows = QuantiserGraph::kRows;
constexpr int64_t kDepth = QuantiserGraph::kDepth;

// Makes a quantiser's results from operands on the GPU.
using Quantiser = std::function<std::vector<Value>(Format, const Operand&, const nn::Weights&)>;

Quantiser by_rule(Rule rule) {
  return [=](Format format, const Operand& operand, const nn::Weights& /*w*/) {
    const Value x = operand("x", DType::bf16);
    const Quantized quantized = quantize(x, format, ranges_by(rule, x, format));
    return std::vector{quantized.codes, quantized.scales};
  };
}

std::vector<std::pair<std::string, Quantiser>> quantisers() {
  std::vector<std::pair<std::string, Quantiser>> all;
  all.reserve(kProducerNames.size());
  for (size_t i = 0; i < kProducerNames.size(); ++i) {
    all.emplace_back(i == 0 ? "quantise" : kProducerNames.at(i), std::bind_front(produce_and_quantize, Producer(i)));
  }
  for (const Rule rule : {Rule::tensor, Rule::second, Rule::search}) {
    all.emplace_back(fmt::format("rule: {}", kRuleNames.at(static_cast<size_t>(rule))), by_rule(rule));
  }
  all.emplace_back("dequantise", [](Format format, const Operand& operand, const nn::Weights& /*w*/) {
    const FormatTraits& form = traits(format);
    const Value codes = operand("codes", form.codes);
    const Shape blocks{1, kRows, kDepth / form.block_in(kDepth)};
    const Value scales = codes.graph().state(fmt::format("{} scales", form.name), form.scales, blocks);
    return std::vector{cast(dequantize({format, codes, scales}), DType::bf16)};
  });
  return all;
}

void add(QuantiserGraph& cases, const std::string& name, const Quantiser& quantiser, Format format) {
  Graph& graph = cases.graph;
  graph.begin_entry(fmt::format("{}/{}", name, traits(format).name));
  double& moved = cases.bytes.emplace_back();
  const auto count = [&](Value value) {
    moved += static_cast<double>(bytes_of(value.dtype(), element_count(value.shape())));
    return value;
  };
  const auto operand = [&](const std::string& operand, DType dtype) {
    return count(graph.state(fmt::format("{} {}", operand, to_string(dtype)), dtype, {1, kRows, kDepth}));
  };
  nn::RandomWeights weights(1);
  for (const Value result : quantiser(format, operand, {graph, weights})) {
    // Flat, because `drop_rows` would compute only this row of a sequence.
    const Value row = slice(count(result), 1, 0, 1);
    graph.output(std::to_string(result.id()), reshape(row, {1, element_count(row.shape())}));
  }
}

}  // namespace

QuantiserGraph::QuantiserGraph() {
  graph.begin_entry("fill");
  const Value zero = graph.input("zero", DType::i32, {1});
  const auto fill = [&](const std::string& name, Value value) {
    write(graph.state(name, value.dtype(), value.shape()), value, zero);
  };
  const Value x = random(zero, {1, kRows, kDepth});
  fill("x bf16", cast(x * 4, DType::bf16));
  fill("y bf16", cast(sin(x * 100), DType::bf16));
  for (const Format format : {Format::fp8, Format::int8, Format::nvfp4}) {
    fill(fmt::format("codes {}", to_string(traits(format).codes)),
         cast(x * traits(format).largest, traits(format).codes));
  }
  for (const Format format : kFormats) {
    const FormatTraits& form = traits(format);
    fill(fmt::format("{} scales", form.name), cast(largest_of_blocks(x, format), form.scales));
  }
  for (const auto& [name, quantiser] : quantisers()) {
    for (const Format format : kFormats) add(*this, name, quantiser, format);
  }
}

}  // namespace tachy::tools
