// The low-bit formats on a GPU. tests/python/test_quantize.py holds the CPU's bytes to the references.
#include <gmock/gmock.h>

#include "backends/cpu/cpu.h"
#include "backends/cuda/cuda.h"
#include "graph/quantize.h"
#include "support/run.h"

namespace tachy::cuda {
namespace {

using Formats = testing::TestWithParam<Format>;

// The last block of a row is short.
const Shape kShape{37, 1066};

Graph round_trips(Format format) {
  Graph graph;
  graph.begin_entry("quantize");
  const Value x = graph.input("x", DType::f32, kShape);
  const Quantized plain = quantize(x, format, largest_of_blocks(x, format));
  graph.output("codes", plain.codes);
  graph.output("scales", plain.scales);
  graph.output("second", dequantize(quantize(x, format, second_largest_of_blocks(x, format))));
  graph.begin_entry("dequantize");
  graph.output("values", dequantize({format, graph.input("codes", plain.codes.dtype(), kShape),
                                     graph.input("scales", plain.scales.dtype(), plain.scales.shape())}));
  return graph;
}

std::string bytes_at(const test::Runner& runner, size_t entry, const std::string& output) {
  const int buffer = runner.plan().entries[entry].outputs.at(output).buffer;
  std::string bytes(runner.plan().buffers[buffer].bytes, '\0');
  runner.executor().read(buffer, 0, std::as_writable_bytes(std::span(bytes)));
  return bytes;
}

// Needs NVRTC, but no card.
TEST_P(Formats, Compile) {
  EXPECT_THAT(precompile(compile(round_trips(GetParam()), {}), {"", 90, 132}, {}, no_progress), testing::IsEmpty());
}

TEST_P(Formats, GiveTheCpusBytes) {
  if (const auto reason = unavailable()) GTEST_SKIP() << "no GPU: " << *reason;
  if (!card().has_fp8()) GTEST_SKIP() << "the GPU has no FP8";
  const Graph graph = round_trips(GetParam());
  const test::Runner cpu(graph, cpu::load);
  const test::Runner gpu(graph, [](const Plan& plan, const Progress& progress) { return load(plan, {}, progress); });
  const test::Numbers numbers = test::numbers_of(test::uniform(1, kShape, DType::bf16, 100));
  std::vector<float> x(numbers.begin(), numbers.end());
  std::fill_n(x.begin(), kShape[1] + 32, 0);

  test::Inputs inputs{{"x", test::tensor_of(DType::f32, kShape, x)}};
  EXPECT_EQ(gpu.run(inputs), cpu.run(inputs));
  for (const std::string name : {"codes", "scales"}) {
    const std::string bytes = bytes_at(cpu, 0, name);
    EXPECT_EQ(bytes_at(gpu, 0, name), bytes);
    const View& view = cpu.plan().entries[0].outputs.at(name);
    inputs[name] = HostTensor::from(view.dtype, view.shape, std::vector(bytes.begin(), bytes.end()));
  }
  EXPECT_EQ(gpu.run(inputs, 1), cpu.run(inputs, 1));
}

INSTANTIATE_TEST_SUITE_P(, Formats,
                         testing::Values(Format::fp8, Format::int8, Format::mxfp8, Format::nvfp4, Format::mxfp4),
                         [](const auto& info) { return std::string(traits(info.param).name); });

}  // namespace
}  // namespace tachy::cuda
