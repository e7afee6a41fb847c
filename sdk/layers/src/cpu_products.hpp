// Products of float32 matrices on the CPU. Callers ask `can_multiply` first.
#pragma once

#include "autograd.hpp"

namespace trainyard::layers::on_cpu {

/// Whether a Bf16Products is in force.
bool in_bf16();

/// For a b, with a third tensor that is optional.
bool can_multiply(const at::Tensor& a, const at::Tensor& b, const at::Tensor& other);

/// A tensor as a matrix with a column for each place of its last dimension, or the transpose of
/// that. Making views for this would take as long as a small product does.
struct Factor {
  Factor(const at::Tensor& given, bool is_transposed = false);

  std::int64_t size(int side) const;
  std::int64_t stride(int side) const;
  at::Tensor view() const;

  at::Tensor tensor;
  bool is_transposed;
};

inline Factor transposed(const at::Tensor& tensor) { return {tensor, true}; }

/// What `multiply` does beside c = a b. The tensors are optional.
struct Extras {
  at::Tensor bias;
  bool adds = false;    // To what c holds.
  at::Tensor row_sums;  // The sum of each row of a is added to it.
};
/// c must be contiguous.
void multiply(const Factor& c, const Factor& a, const Factor& b, const Extras& extras = {});

/// Whether `linear` takes these.
bool suits_linear(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias);
/// at::linear with each weight, and its bias if that is defined. Their gradients for x add up as
/// they are computed.
Tensors linear(const at::Tensor& x, const Tensors& weights, const Tensors& biases);
/// For y = x weight^T + bias: the gradients of those two that are defined, and that could not be
/// written straight into the host's buckets.
std::array<at::Tensor, 2> parameter_gradients(const at::Tensor& weight, const at::Tensor& bias,
                                              const at::Tensor& x, const at::Tensor& dy);

}  // namespace trainyard::layers::on_cpu
