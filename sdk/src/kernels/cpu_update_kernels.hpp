// The update of kernels.hpp for float32 on the CPU, on one thread.
#pragma once

#include <cstdint>

namespace trainyard::cpu {

/// Some elements of one parameter. All but the value are optional, and without a gradient it only
/// moves the average. With a second moment the rule is AdamW, and otherwise SGD.
struct Update {
  float* value;
  const float* gradient;
  float *first, *second, *average;
  std::int64_t count;
  double beta1, beta2, eps, weight_decay;
  bool nesterov;
  double rate, scale, step, average_weight;
};

void update(const Update& given);

/// Makes every kernel on the CPU obey LibTorch's variable ATEN_CPU_CAPABILITY.
void limit_instructions();

}  // namespace trainyard::cpu
