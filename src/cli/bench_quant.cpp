// `tachy bench quant`: the low-bit formats' quantisers beside a copy, and their matmuls beside bf16's.
#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "cli/producers.h"
#include "cli/terminal.h"
#include "core/error.h"
#include "nn/layers.h"

namespace tachy::cli {
namespace {

using Table = nlohmann::ordered_json;  // Numbers, by row and column.

constexpr std::array kFormats{Format::fp8, Format::int8, Format::mxfp8, Format::nvfp4, Format::mxfp4};
constexpr int64_t kRows = 32768;
constexpr int64_t kDepth = 4096;
constexpr int64_t kOutputs = 16384;
// So many that no weight is still in L2 when its turn comes again.
constexpr int64_t kMatrices = 16;
constexpr std::array kMatmulRows{1, 16, 1024};

// Makes a quantiser's results from operands on the card.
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

// Entry point 0 fills the operands. The others each run one quantiser, and return a row of each result.
struct QuantiserGraph {
  Graph graph;
  std::vector<double> bytes{0};  // What each entry point must read and write, if it does so once.

  QuantiserGraph() {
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
      for (const Format format : kFormats) add(name, quantiser, format);
    }
  }

 private:
  void add(const std::string& name, const Quantiser& quantiser, Format format) {
    graph.begin_entry(fmt::format("{}/{}", name, traits(format).name));
    double& moved = bytes.emplace_back();
    const auto count = [&](Value value) {
      moved += static_cast<double>(bytes_of(value.dtype(), element_count(value.shape())));
      return value;
    };
    const auto operand = [&](const std::string& operand, DType dtype) {
      return count(graph.state(fmt::format("{} {}", operand, to_string(dtype)), dtype, {1, kRows, kDepth}));
    };
    nn::RandomWeights weights(1);
    for (const Value result : quantiser(format, operand, {graph, weights})) {
      graph.output(std::to_string(result.id()), slice(count(result), 1, 0, 1));
    }
  }
};

double time_ms(const Engine& engine, size_t entry, size_t last_steps_left_out) {
  const std::vector<StepTime> times = engine.executor().profile(entry);
  double total = 0;
  for (size_t i = 0; i + last_steps_left_out < times.size(); ++i) total += times[i].ms;
  return total;
}

Table time_quantisers(const EngineOptions& options, double copy_bytes_per_ms) {
  const QuantiserGraph cases;
  const Engine engine([&] { return cases.graph; }, options, show_progress);
  const int32_t zero = 0;
  engine.executor().write(engine.plan().entries[0].inputs.at("zero").buffer, 0, std::as_bytes(std::span(&zero, 1)));
  engine.executor().run(0);
  Table table;
  for (size_t i = 1; i < cases.bytes.size(); ++i) {
    const EntryPoint& entry = engine.plan().entries[i];
    const double rate = cases.bytes[i] / time_ms(engine, i, entry.outputs.size());
    const size_t slash = entry.name.find('/');
    table[entry.name.substr(0, slash)][entry.name.substr(slash + 1)] = 100 * rate / copy_bytes_per_ms;
  }
  return table;
}

// Each matmul waits for the one before it.
Graph write_matmuls() {
  Graph graph;
  nn::RandomWeights source(1);
  const nn::Weights w(graph, source);
  for (const int rows : kMatmulRows) {
    graph.begin_entry(fmt::format("rows: {}", rows));
    Value x = nn::project(random(graph.input("seed", DType::i32, {1}), {rows, 16}), w / "first", kDepth);
    for (int64_t i = 0; i < kMatrices; ++i) x = slice(cast(nn::project(x, w / i, kOutputs), DType::bf16), 1, 0, kDepth);
    graph.output("y", slice(x, 0, 0, 1));
  }
  return graph;
}

void for_each_matmul(const cuda::Options& options, const std::function<void(const Engine&, size_t entry)>& visit) {
  for (const Precision precision :
       {Precision::bf16, Precision::fp8, Precision::int8, Precision::mxfp8, Precision::nvfp4, Precision::mxfp4}) {
    const Engine engine(write_matmuls, {.precision = precision, .cuda = options}, show_progress);
    for (size_t entry = 0; entry < kMatmulRows.size(); ++entry) visit(engine, entry);
  }
}

Table time_matmuls(const cuda::Options& options) {
  Table table;
  for_each_matmul(options, [&](const Engine& engine, size_t entry) {
    const std::string precision(precision_name(engine.precision()));
    table[engine.plan().entries[entry].name][precision] = 1e3 * time_ms(engine, entry, 1) / kMatrices;
  });
  return table;
}

void print(std::string_view title, const Table& table) {
  fmt::print("\n{}\n{:<20}", title, "");
  for (const auto& column : table.front().items()) fmt::print("{:>8}", column.key());
  for (const auto& row : table.items()) {
    fmt::print("\n{:<20}", row.key());
    for (const Table& cell : row.value()) fmt::print("{:>8.1f}", cell.get<double>());
  }
  fmt::print("\n");
}

}  // namespace

std::filesystem::path tune_quant(const cuda::Options& options) {
  std::filesystem::path table;
  for_each_matmul(options, [&](const Engine& engine, size_t entry) {
    table = cuda::tune(engine.executor(), entry, show_progress);
  });
  return table;
}

void bench_quant(bool json, const EngineOptions& options) {
  if (options.device == Device::cpu) throw Error("`bench quant` times a GPU's kernels; leave out --device cpu");
  if (const auto reason = cuda::unavailable()) throw Error("there is no GPU to time: {}", *reason);
  const double copy = cuda::copy_bytes_per_ms();
  const Table result{{"device", cuda::card().name},
                     {"copy_gb_per_s", copy / 1e6},
                     {"percent_of_copy", time_quantisers({.cuda = options.cuda}, copy)},
                     {"matmul_us", time_matmuls(options.cuda)}};
  if (json) return fmt::print("{}\n", result.dump());
  fmt::print("{} copies {:.0f} GB/s, read and written\n", cuda::card().name, copy / 1e6);
  print(fmt::format("Quantisers of {}x{}, % of that", kRows, kDepth), result["percent_of_copy"]);
  print(fmt::format("Matmuls by {}x{} weights from memory, µs", kOutputs, kDepth), result["matmul_us"]);
}

}  // namespace tachy::cli
