// NVFP4 and MXFP8 as Blackwell would run them, against their simulation. Weights are SYNTHETIC.
#include <gmock/gmock.h>

#include "backends/cpu/cpu.h"
#include "backends/stand_in/emulator.h"
#include "nn/layers.h"
#include "support/pi05.h"
#include "support/run.h"

namespace tachy::cuda {
namespace {

int64_t native_matmuls(const Plan& plan) {
  return std::ranges::count_if(plan.entries[0].steps, [](const Step& step) {
    const auto* matmul = std::get_if<Matmul>(&step.work);
    return matmul && matmul->x_scales && matmul->w_scales;
  });
}

// Rows, outputs and blocks all end within a tile of scales.
class BlockArithmetic : public OnStandIn, public testing::WithParamInterface<Precision> {
 protected:
  static constexpr int64_t kRows = 150;
  static constexpr int64_t kWidth = 160;
  static constexpr int64_t kHidden = 224;

  BlockArithmetic() {
    use_gpu(120, 170);
    setenv("TACHY_TUNING_S", "0", 1);
  }

  Graph write_graph() {
    Graph graph;
    graph.begin_entry("mlp");
    const nn::Weights w(graph, weights_);
    const Value x = graph.input("x", DType::f32, {1, kRows, kWidth});
    const Value h = nn::rms(x, 1e-6F);
    const Value gate = silu(nn::project(h, w / "gate", kHidden));
    graph.output("y", x + nn::project(gate * nn::project(h, w / "up", kHidden), w / "down", kWidth));
    return graph;
  }

  [[nodiscard]] static PlanOptions options(bool native) {
    return {.precision = GetParam(), .overrides = {{"*", GetParam()}}, .block_arithmetic = native};
  }

  // The error against the simulation on the CPU, and how many matmuls were native.
  std::pair<double, int64_t> run_engine(Kernels kernels = Kernels::best) {
    const Plan native = compile(graph_, options(true));
    const test::Runner simulated(graph_, cpu::load, options(false));
    Emulator gpu(simulated.plan());
    if (cuda::gpu().architecture().block_scaled) gpu.learn(native);
    const EngineOptions chosen{Device::cuda, GetParam(), {kernels}, {}, Instrument::none, options(false).overrides};
    const Engine engine([&] { return write_graph(); }, chosen, no_progress);
    const EntryPoint& entry = engine.plan().entries[0];
    engine.executor().write(entry.inputs.at("x").buffer, 0, inputs_.at("x").as<std::byte>());
    engine.executor().run(0);
    std::vector<float> y(kRows * kWidth);
    engine.executor().read(entry.outputs.at("y").buffer, 0, std::as_writable_bytes(std::span(y)));
    return {test::error(test::Numbers(y.begin(), y.end()), simulated.run(inputs_).at("y")),
            native_matmuls(engine.plan())};
  }

  nn::RandomWeights weights_{1};
  Graph graph_ = write_graph();
  test::Inputs inputs_{{"x", test::uniform(1, {1, kRows, kWidth})}};
};

TEST_P(BlockArithmetic, HasTheSimulationsBitsOnTheCpu) {
  const test::Runner native(graph_, cpu::load, options(true));
  EXPECT_EQ(native_matmuls(native.plan()), 2);
  EXPECT_EQ(native.run(inputs_), test::Runner(graph_, cpu::load, options(false)).run(inputs_));
}

TEST_P(BlockArithmetic, RunsInCublasLtOnBlackwell) {
  const auto [error, native] = run_engine();
  EXPECT_EQ(native, 2);
  EXPECT_EQ(stand_in::hooks().matmuls, 2 + 2);  // The checks, and the request.
  EXPECT_LT(error, 0.03);                       // Products in bf16 tip a few codes of the next input.
}

TEST_P(BlockArithmetic, GivesWayToTheSimulationIfItDisagrees) {
  stand_in::hooks().matmul_factor = 1.2F;
  testing::internal::CaptureStderr();
  EXPECT_THAT(run_engine(), testing::Pair(0, 0));
  EXPECT_THAT(testing::internal::GetCapturedStderr(), testing::HasSubstr("is not used: cublaslt"));
}

TEST_P(BlockArithmetic, IsNeverUsedUncheckedOrWhereItIsLacking) {
  EXPECT_THAT(run_engine(Kernels::portable), testing::Pair(0, 0));
  use_gpu(89, 128);
  EXPECT_THAT(run_engine(), testing::Pair(0, 0));
  use_gpu(120, 170);
  setenv("TACHY_CHECK_KERNELS", "never", 1);
  EXPECT_THAT(run_engine(), testing::Pair(0, 0));
}

TEST_P(BlockArithmetic, TakesAllOfPi05sQuantisedMatmuls) {
  pi05::Config config{.chunk = 50, .steps = 1};
  config.vision.depth = config.language.depth = config.expert.depth = 2;
  const Graph graph = test::pi05_graph(config, {.min_tokens = 64, .max_tokens = 64});
  const Plan plan = compile(graph, {.precision = GetParam(), .block_arithmetic = true});
  EXPECT_GT(native_matmuls(plan), 15);
  for (const Step& step : plan.entries[0].steps) {
    const auto* matmul = std::get_if<Matmul>(&step.work);
    // SigLIP's hidden width, 4,304, is no multiple of 32.
    EXPECT_TRUE(!matmul || !matmul->w_scales || matmul->x_scales || matmul->x.shape[1] % 32 != 0) << step.name;
  }
  setenv("TACHY_CHECK_KERNELS", "never", 1);
  EXPECT_NO_THROW(load(plan, {}, no_progress));  // Capturing has cuBLASLt look at every call's arguments.
}

INSTANTIATE_TEST_SUITE_P(, BlockArithmetic, testing::Values(simulated(Format::nvfp4), simulated(Format::mxfp8)));

}  // namespace
}  // namespace tachy::cuda
