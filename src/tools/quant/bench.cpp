#include "tools/quant/bench.h"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "core/error.h"
#include "nn/layers.h"
#include "tools/quant/quantiser_graph.h"

namespace tachy::tools {
namespace {

using Table = nlohmann::ordered_json;  // Numbers, by row and column.

constexpr int64_t kDepth = 4096;
constexpr int64_t kOutputs = 16384;
// So many that no weight is still in L2 when its turn comes again.
constexpr int64_t kMatrices = 16;
constexpr std::array kMatmulRows{1, 16, 50, 1024};

double time_ms(const Engine& engine, size_t entry, size_t last_steps_left_out) {
  const std::vector<StepTime> times = engine.executor().profile(entry);
  double total = 0;
  for (size_t i = 0; i + last_steps_left_out < times.size(); ++i) total += times[i].ms;
  return total;
}

Table time_quantisers(const EngineOptions& options, double copy_bytes_per_ms, const Progress& progress) {
  const QuantiserGraph cases;
  const Engine engine([&] { return cases.graph; }, options, progress);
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

void for_each_matmul(const cuda::Options& options, const Progress& progress,
                     const std::function<void(const Engine&, size_t entry)>& visit) {
  for (const Precision precision :
       {Precision::bf16, Precision::fp8, Precision::int8, Precision::mxfp8, Precision::nvfp4, Precision::mxfp4}) {
    const Engine engine(write_matmuls, {.precision = precision, .cuda = options}, progress);
    for (size_t entry = 0; entry < kMatmulRows.size(); ++entry) visit(engine, entry);
  }
}

Table time_matmuls(const cuda::Options& options, const Progress& progress) {
  Table table;
  for_each_matmul(options, progress, [&](const Engine& engine, size_t entry) {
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

std::filesystem::path tune_quant(const cuda::Options& options, const Progress& progress) {
  std::filesystem::path table;
  for_each_matmul(options, progress,
                  [&](const Engine& engine, size_t entry) { table = cuda::tune(engine.executor(), entry, progress); });
  return table;
}

void bench_quant(bool json, const EngineOptions& options, const Progress& progress) {
  if (options.device == Device::cpu) throw Error("`bench quant` times a GPU's kernels; leave out --device cpu");
  if (const auto reason = cuda::unavailable()) throw Error("there is no GPU to time: {}", *reason);
  const double copy = cuda::copy_bytes_per_ms();
  const Table result{{"device", cuda::gpu().name},
                     {"copy_gb_per_s", copy / 1e6},
                     {"percent_of_copy", time_quantisers({.cuda = options.cuda}, copy, progress)},
                     {"matmul_us", time_matmuls(options.cuda, progress)}};
  if (json) return fmt::print("{}\n", result.dump());
  fmt::print("{} copies {:.0f} GB/s, read and written\n", cuda::gpu().name, copy / 1e6);
  print(fmt::format("Quantisers of {}x{}, % of that", QuantiserGraph::kRows, QuantiserGraph::kDepth),
        result["percent_of_copy"]);
  print(fmt::format("Matmuls by {}x{} weights from memory, µs", kOutputs, kDepth), result["matmul_us"]);
}

}  // namespace tachy::tools
