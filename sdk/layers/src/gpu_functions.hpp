// The layers' functions on a GPU with Trainyard's kernels. Callers ask gpu::takes first.
#pragma once

#include <trainyard/kernels.hpp>

#include "autograd.hpp"
#include "trainyard/layers/fused.hpp"
#include "trainyard/layers/rows.hpp"

namespace trainyard::layers::on_gpu {

/// Autocast's type, or else the tensor's own.
at::ScalarType product_type(const at::Tensor& x);

/// Finishes partial sums as gradients, straight into their buckets where it can.
class Sums {
 public:
  /// The gradient for autograd, if it takes one. It is valid after `finish`.
  at::Tensor add(const at::Tensor& parts, const at::Tensor& input);
  void finish() const { gpu::add_up(sums_); }

 private:
  std::vector<gpu::Sum> sums_;
};

/// The gradients of y = x weights^T + biases, for the weights and then the biases.
Tensors parameter_gradients(at::TensorList weights, at::TensorList biases,
                            const std::vector<bool>& needs, const at::Tensor& x,
                            const at::Tensor& dy);

/// False also for what at::linear would refuse, so that it says why.
bool can_multiply(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias);
/// One product with all the weights, whose outputs stand side by side. Each has a bias, or none
/// has.
at::Tensor linear(const at::Tensor& x, const Tensors& weights, const Tensors& biases);
at::Tensor low_precision(const at::Tensor& weight);

/// Without a weight it only adds.
SumAndNorm add_norm(const PendingSum& in, const at::Tensor& weight, const at::Tensor& bias,
                    const AddNormOptions& options);

/// `activate_linear`, or without a weight `activate`. If `is_joined`, the second half of the
/// columns of x is the factor.
at::Tensor activate(const Activated& in, bool is_joined, const at::Tensor& weight,
                    const at::Tensor& bias);

/// Cuts [N, T, heads, width] into groups of heads, and turns the first ones as `how` says. With
/// `in_place` the groups stay in the memory of x, which nothing else may need any more.
Tensors split_heads(const at::Tensor& x, at::IntArrayRef heads, const gpu::Rotation& how,
                    bool in_place);
/// Whether it takes x with these angles, which are [T, 1, width / 2] or [N, T, 1, width / 2].
bool can_rotate(const at::Tensor& x, const at::Tensor& cos, const at::Tensor& sin);

at::Tensor move_rows(const at::Tensor& x, const RowMap& map, at::ScalarType dtype);

}  // namespace trainyard::layers::on_gpu
