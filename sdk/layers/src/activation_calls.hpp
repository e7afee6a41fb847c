// The CPU's kernel for activations, for the autograd functions that join it with a product.
#pragma once

#include "fused_kernels.hpp"
#include "trainyard/layers/fused.hpp"

namespace trainyard::layers {

/// None if the kernel does not take these inputs.
std::optional<kernels::Activation> kernel_for(const Activated& in);

/// Its tensors are contiguous.
struct ActivationCall {
  kernels::Activation kind;
  at::Tensor x;
  at::Tensor bias;
  at::Tensor factor;

  at::Tensor forward() const;

  struct Backward {
    at::Tensor y;  // As [rows, width], if it was asked for.
    at::Tensor dbias;
    at::Tensor dfactor;
  };
  /// Turns `d`, the gradient of the result as [rows, width], into that of x.
  Backward backward(const at::Tensor& d, bool wants_y) const;
};

}  // namespace trainyard::layers
