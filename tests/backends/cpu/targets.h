// Runs a test with each instruction set that this processor has, not only with its best.
#pragma once

#include <gtest/gtest.h>
#include <hwy/targets.h>

namespace tachy::test {

class EachTarget : public testing::TestWithParam<int64_t> {
 protected:
  void SetUp() override { hwy::SetSupportedTargetsForTest(GetParam()); }
  void TearDown() override { hwy::SetSupportedTargetsForTest(0); }
};

inline auto targets() { return testing::ValuesIn(hwy::SupportedAndGeneratedTargets()); }
inline std::string target_name(const testing::TestParamInfo<int64_t>& info) { return hwy::TargetName(info.param); }

}  // namespace tachy::test
