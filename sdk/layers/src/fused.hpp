// Chains of memory-bound operations. For float32 on the CPU each is one kernel each way, which
// keeps only its inputs for the backward pass; otherwise ATen does it.
#pragma once

#include <ATen/core/Tensor.h>

namespace trainyard::layers {

at::Tensor rms_norm(const at::Tensor& x, const at::Tensor& weight, double eps);

/// silu(gate) * x
at::Tensor swiglu(const at::Tensor& gate, const at::Tensor& x);

}  // namespace trainyard::layers
