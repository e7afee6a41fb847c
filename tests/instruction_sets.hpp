// A fixture whose tests run with the kernels of each instruction set.
#pragma once

#include <gtest/gtest.h>
#include <hwy/targets.h>

namespace trainyard {

// A processor that lacks the set takes the best below it.
struct OnInstructionSet : testing::TestWithParam<std::int64_t> {
  OnInstructionSet() {
    hwy::SetSupportedTargetsForTest(hwy::SupportedTargets() & ~(GetParam() - 1));
  }
  ~OnInstructionSet() override { hwy::SetSupportedTargetsForTest(0); }
};

}  // namespace trainyard

#define ON_EACH_INSTRUCTION_SET(Suite)                                                 \
  INSTANTIATE_TEST_SUITE_P(Each, Suite, testing::Values(HWY_AVX3, HWY_AVX2, HWY_SSE2), \
                           [](const auto& set) { return hwy::TargetName(set.param); })
