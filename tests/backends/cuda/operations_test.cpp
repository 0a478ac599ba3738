// The public operations. Compiling needs NVRTC, and the rest a GPU.
#include "backends/cuda/on_gpu.h"
#include "support/operation_cases.h"

namespace tachy::cuda {
namespace {

using CompilesOperations = testing::TestWithParam<std::string>;

TEST_P(CompilesOperations, ForHopper) {
  const Plan plan = compile(test::OperationCase(GetParam()).graph, {.precision = Precision::bf16});
  EXPECT_NO_THROW(precompile(plan, {"", 90, 132}, {}, no_progress));
}

INSTANTIATE_TEST_SUITE_P(, CompilesOperations, testing::ValuesIn(test::operation_case_names()),
                         [](const auto& info) { return info.param; });

using Operations = OnGpu<std::string>;

TEST_P(Operations, AgreeWithPyTorchAndTheCpu) {
  const test::OperationCase each(std::get<1>(GetParam()));
  const test::Runner gpu(each.graph, any_candidate({mode().kernels}, 0), mode().plan_options(each.graph));
  each.expect_within(mode().precision == Precision::fp32 ? 1e-5 : 0.01, gpu.run(each.inputs));
  expect_as_on_cpu(each.graph, {each.inputs}, mode(), 1);
}

INSTANTIATE_TEST_SUITE_P(, Operations,
                         testing::Combine(testing::Values(kFp32, kBf16, kPortableBf16),
                                          testing::ValuesIn(test::operation_case_names())),
                         [](const auto& info) { return std::get<0>(info.param).name + "_" + std::get<1>(info.param); });

}  // namespace
}  // namespace tachy::cuda
