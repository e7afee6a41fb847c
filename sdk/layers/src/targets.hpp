// The instruction sets that kernels are compiled for: AVX-512, AVX2 and the baseline. Each further
// one costs build time and gains nothing here. Include it before any of Highway's headers.
#pragma once

#define HWY_DISABLED_TARGETS \
  (HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_DL | HWY_AVX3_ZEN4 | HWY_AVX3_SPR | HWY_AVX10_2)
