#include "trainyard/layers/products.hpp"

#include "cpu_products.hpp"
#include "gpu_functions.hpp"
#include "kernel_calls.hpp"

namespace trainyard::layers {
namespace {

bool can_fill(const at::Tensor& result, const at::Tensor& a, const at::Tensor& b) {
  return on_cpu::can_multiply(a, b, result) && result.is_contiguous() &&
         result.sizes() == at::IntArrayRef{a.size(0), b.size(1)};
}

}  // namespace

at::Tensor product(const at::Tensor& a, const at::Tensor& b, const at::Tensor& bias) {
  const at::NoGradGuard no_gradients;
  if (!on_cpu::can_multiply(a, b, bias) || (bias.defined() && bias.sizes() != b.sizes().slice(1)))
    return bias.defined() ? at::addmm(bias, a, b) : a.mm(b);
  at::Tensor c = at::empty({a.size(0), b.size(1)}, at::kFloat);
  on_cpu::multiply(c, a, b, {bias});
  return c;
}

at::Tensor wide_product(const at::Tensor& a, const at::Tensor& b) {
  const at::NoGradGuard no_gradients;
  if (a.is_cuda() && a.itemsize() == 2) return at::mm(a, b, at::kFloat);
  if (a.scalar_type() == at::kHalf) return product(a.to(at::kFloat), b.to(at::kFloat));
  return product(a, b).to(at::kFloat);
}

void write_product(const at::Tensor& result, const at::Tensor& a, const at::Tensor& b) {
  const at::NoGradGuard no_gradients;
  if (can_fill(result, a, b)) return on_cpu::multiply(result, a, b);
  result.addmm_(a, b, /*beta=*/0);
}

void add_product(const at::Tensor& sum, const at::Tensor& a, const at::Tensor& b) {
  const at::NoGradGuard no_gradients;
  if (can_fill(sum, a, b)) return on_cpu::multiply(sum, a, b, {.adds = true});
  if (sum.dtype() == a.dtype()) {
    sum.addmm_(a, b);
  } else if (at::Tensor out = sum; a.is_cuda() && a.itemsize() == 2 && sum.itemsize() == 4) {
    at::addmm_out(out, sum, a, b, at::kFloat);
  } else {
    sum.add_(wide_product(a, b));
  }
}

at::Tensor linear(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias) {
  if (on_gpu::can_multiply(x, weight, bias))
    return on_gpu::linear(x, {weight}, Tensors(bias.defined() ? 1 : 0, bias));
  return on_cpu::suits_linear(x, weight, bias) ? on_cpu::linear(x, {weight}, {bias})[0]
                                               : at::linear(x, weight, bias);
}

at::Tensor low_precision(const at::Tensor& weight) {
  return weight.defined() && gpu::takes(weight) ? on_gpu::low_precision(weight) : weight;
}

// The usual backward pass fills a gradient as large as the table, only to have it added to another.
at::Tensor embedding(const at::Tensor& table, const at::Tensor& ids, std::int64_t padding) {
  if (!(gpu::takes(table) || has_kernel({table})) || table.dim() != 2 || ids.numel() == 0)
    return at::embedding(table, ids, padding);
  const auto forward = [&](Tensors& saved) -> Tensors {
    saved = {table, ids};
    return {at::embedding(table, ids)};
  };
  const auto backward = [padding](const Pass& pass) -> Tensors {
    const at::Tensor &weight = pass.saved[0], rows = pass.saved[1].flatten();
    at::Tensor dy = pass.gradients[0].reshape({rows.numel(), -1});
    if (padding >= 0) dy = dy.masked_fill((rows == padding).unsqueeze(1), 0);
    const auto place = claim_gradient({weight});
    if (!place) return {at::zeros_like(weight).index_add_(0, rows, dy)};
    (place->adds ? place->tensor : place->tensor.zero_()).index_add_(0, rows, dy);
    return {};
  };
  return differentiable({table}, forward, backward)[0];
}

}  // namespace trainyard::layers
