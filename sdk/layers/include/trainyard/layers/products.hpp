// Matrix products. LibTorch's MKL leaves AVX-512 unused on AMD's processors, so there a kernel of
// this library takes float32; otherwise ATen does. The choice depends on nothing that is measured.
#pragma once

#include <ATen/core/Tensor.h>

namespace trainyard::layers {

/// at::linear. On a GPU under autocast it reads the copy in 16 bits
/// that the host keeps of a weight, and writes the weight's gradient straight to where the host
/// wants it.
at::Tensor linear(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias = {});
/// That copy, for an operator that autocast would cast the weight for, such as a convolution.
/// Anywhere else it is the weight itself.
at::Tensor low_precision(const at::Tensor& weight);
/// at::embedding. On a GPU its gradient is added straight to the table's.
at::Tensor embedding(const at::Tensor& table, const at::Tensor& ids, std::int64_t padding = -1);

/// a b of two matrices, plus an optional row. It records no gradient.
at::Tensor product(const at::Tensor& a, const at::Tensor& b, const at::Tensor& bias = {});
/// a b as float32, likewise. Factors in float16 do not overflow, and on a GPU nothing is rounded to
/// 16 bits on the way.
at::Tensor wide_product(const at::Tensor& a, const at::Tensor& b);
/// result = a b, likewise, where all three have one type.
void write_product(const at::Tensor& result, const at::Tensor& a, const at::Tensor& b);
/// sum += a b, likewise. The sum may be float32 while the factors have 16 bits.
void add_product(const at::Tensor& sum, const at::Tensor& a, const at::Tensor& b);

/// Overrides that choice, to compare the two. Returns the one before.
bool use_own_products(bool use);

}  // namespace trainyard::layers
