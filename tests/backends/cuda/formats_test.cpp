// The low-bit formats on a GPU. tests/python/test_quantize.py holds the CPU's bytes to the references.
#include <fmt/core.h>
#include <gmock/gmock.h>

#include <bit>

#include "backends/cpu/cpu.h"
#include "backends/cuda/cuda.h"
#include "graph/quantize.h"
#include "support/producers.h"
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
  if (plain.scales.dtype() != DType::f32) graph.output("swizzled", swizzle(plain.scales));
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

std::unique_ptr<Executor> on_gpu(const Plan& plan, const Progress& progress) { return load(plan, {}, progress); }

// A float32 NaN's other bits are the hardware's choice.
void expect_same_bytes(const test::Runner& gpu, const test::Runner& cpu, size_t entry) {
  gpu.executor().run(entry);
  cpu.executor().run(entry);
  for (const auto& [name, view] : cpu.plan().entries[entry].outputs) {
    const std::string found = bytes_at(gpu, entry, name);
    const std::string wanted = bytes_at(cpu, entry, name);
    if (found == wanted) continue;
    const auto at = [&, dtype = view.dtype](const std::string& bytes, int64_t i) {
      return load_element(dtype, reinterpret_cast<const std::byte*>(bytes.data()), i);
    };
    for (int64_t i = 0; i < element_count(view.shape); ++i) {
      if (std::bit_cast<uint32_t>(at(found, i)) == std::bit_cast<uint32_t>(at(wanted, i))) continue;
      ASSERT_TRUE(std::isnan(at(found, i)) && std::isnan(at(wanted, i)))
          << name << " " << i << " is " << at(found, i) << " instead of " << at(wanted, i);
    }
    EXPECT_EQ(view.dtype, DType::f32) << name;
  }
}

// Needs NVRTC, but no GPU.
TEST_P(Formats, Compile) {
  EXPECT_THAT(precompile(compile(round_trips(GetParam()), {}), {"", 90, 132}, {}, no_progress), testing::IsEmpty());
}

class FormatsOnGpu : public Formats {
 protected:
  void SetUp() override {
    if (const auto reason = unavailable()) GTEST_SKIP() << "no GPU: " << *reason;
    if (!gpu().has_fp8()) GTEST_SKIP() << "the GPU has no FP8";
  }
};

TEST_P(FormatsOnGpu, GiveTheCpusBytes) {
  const Graph graph = round_trips(GetParam());
  const test::Runner cpu(graph, cpu::load);
  const test::Runner gpu(graph, on_gpu);
  const test::Numbers numbers = test::numbers_of(test::uniform(1, kShape, DType::bf16, 100));
  std::vector<float> x(numbers.begin(), numbers.end());
  std::fill_n(x.begin(), kShape[1] + 32, 0);

  for (const float odd_one : {-0.0F, 1e-40F, 3e38F, INFINITY, -INFINITY, test::kNan, -test::kNan}) {
    SCOPED_TRACE(odd_one);
    x[5] = x[3 * kShape[1] + 7] = x.back() = odd_one;
    test::Inputs inputs{{"x", test::tensor_of(DType::f32, kShape, x)}};
    gpu.write(inputs);
    cpu.write(inputs);
    expect_same_bytes(gpu, cpu, 0);
    for (const std::string name : {"codes", "scales"}) {
      const std::string bytes = bytes_at(cpu, 0, name);
      const View& view = cpu.plan().entries[0].outputs.at(name);
      inputs[name] = HostTensor::from(view.dtype, view.shape, std::vector(bytes.begin(), bytes.end()));
    }
    gpu.write(inputs, 1);
    cpu.write(inputs, 1);
    expect_same_bytes(gpu, cpu, 1);
  }
}

TEST_P(FormatsOnGpu, RoundEveryBfloat16AndItsNeighbours) {
  std::vector<uint32_t> bits;
  for (uint32_t i = 0; i < 1 << 16; ++i) bits.insert(bits.end(), {(i << 16) - 1, i << 16, (i << 16) + 1});
  const Shape shape{std::ssize(bits)};
  Graph graph;
  graph.begin_entry("round");
  const Value x = graph.input("x", DType::f32, shape);
  for (const DType dtype : {traits(GetParam()).codes, traits(GetParam()).scales}) {
    graph.output(fmt::format("{} codes", to_string(dtype)), cast(x, dtype));
    graph.output(fmt::format("{} values", to_string(dtype)), cast(x, dtype) * 1);
  }
  const test::Runner cpu(graph, cpu::load);
  const test::Runner gpu(graph, on_gpu);
  const test::Inputs inputs{{"x", HostTensor::from(DType::f32, shape, bits)}};
  gpu.write(inputs);
  cpu.write(inputs);
  expect_same_bytes(gpu, cpu, 0);
}

// It takes 20 GB of the host's memory.
TEST_P(FormatsOnGpu, GiveTheCpusBytesPast31Bits) {
  Graph graph;
  graph.begin_entry("fill");
  const Shape shape{1, 65601, 32770};
  const Value zero = graph.input("zero", DType::i32, {1});
  const Value x = graph.state("x", DType::bf16, shape);
  write(x, cast(random(zero, shape), DType::bf16), zero);
  graph.begin_entry("quantize");
  const Quantized quantized = quantize(x, GetParam(), largest_of_blocks(x, GetParam()));
  graph.output("codes", quantized.codes);
  graph.output("scales", quantized.scales);

  const test::Runner cpu(graph, cpu::load);
  const test::Runner gpu(graph, on_gpu);
  const int32_t first_row = 0;
  for (const test::Runner* runner : {&cpu, &gpu}) {
    runner->executor().write(runner->plan().entries[0].inputs.at("zero").buffer, 0,
                             std::as_bytes(std::span(&first_row, 1)));
    runner->executor().run(0);
  }
  expect_same_bytes(gpu, cpu, 1);
}

// The second shape is large enough to be streamed. The order of a sum may tip a rare code, or a scale with its block.
TEST_P(FormatsOnGpu, FollowEveryProducer) {
  for (const Shape& shape : {kShape, Shape{1031, 4104}}) {
    const test::Producers producers(GetParam(), shape);
    const test::Runner cpu(producers.graph, cpu::load);
    const test::Runner gpu(producers.graph, on_gpu);
    for (size_t entry = 0; entry < tools::kProducerNames.size(); ++entry) {
      EXPECT_LE(test::error(gpu.run(producers.inputs, entry), cpu.run(producers.inputs, entry)), 0.02)
          << tools::kProducerNames.at(entry) << " " << to_string(shape);
    }
  }
}

const auto kFormats = testing::Values(Format::fp8, Format::int8, Format::mxfp8, Format::nvfp4, Format::mxfp4);
std::string name_of(const testing::TestParamInfo<Format>& info) { return std::string(traits(info.param).name); }
INSTANTIATE_TEST_SUITE_P(, Formats, kFormats, name_of);
INSTANTIATE_TEST_SUITE_P(, FormatsOnGpu, kFormats, name_of);

}  // namespace
}  // namespace tachy::cuda
