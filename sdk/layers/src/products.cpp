#include "trainyard/layers/products.hpp"

#include <ATen/autocast_mode.h>

#include "gpu_functions.hpp"
#include "kernel_calls.hpp"
#include "product_kernels.hpp"

namespace trainyard::layers {
namespace {

using I = std::int64_t;

std::atomic<bool>& is_chosen() {
  static std::atomic<bool> chosen = __builtin_cpu_is("amd") && __builtin_cpu_supports("avx512f");
  return chosen;
}

// With few rows, copying b costs more than the product.
bool suits_kernel(const at::Tensor& a, const at::Tensor& b, const at::Tensor& other) {
  return is_chosen() && has_kernel({a, b, other}) && a.dim() == 2 && b.dim() == 2 &&
         a.size(1) == b.size(0) && a.size(0) >= 8 && !at::autocast::is_autocast_enabled(at::kCPU);
}

kernels::Matrix matrix_of(const at::Tensor& tensor) {
  return {data(tensor), tensor.stride(0), tensor.stride(1)};
}

// Threads share out the longer side of the result, so that they repeat the least.
void multiply(const at::Tensor& a, const at::Tensor& b, const at::Tensor& c, const at::Tensor& bias,
              bool adds) {
  const at::Tensor right = b.stride(0) == 1 || b.stride(1) == 1 ? b : b.contiguous();
  const I rows = c.size(0), columns = c.size(1);
  if (constexpr I kParts = 8;
      c.numel() <= 64 * 64 && a.size(1) >= 256 * kParts) {  // As for a small weight's gradient.
    const at::Tensor parts = at::empty({kParts, rows, columns});
    at::parallel_for(0, kParts, 1, [&](I begin, I end) {
      for (I part = begin; part < end; ++part) {
        const I first = part * a.size(1) / kParts;
        kernels::multiply({matrix_of(a).from(0, first),
                           matrix_of(right).from(first, 0),
                           {data(parts, part * c.numel()), columns, 1},
                           rows,
                           (part + 1) * a.size(1) / kParts - first,
                           columns,
                           part == 0 ? data(bias) : nullptr});
      }
    });
    adds ? c.add_(parts.sum(0)) : c.copy_(parts.sum(0));
    return;
  }
  const bool by_rows = rows >= columns || columns < 128;
  const I unit = by_rows ? 6 : 64;
  const I units = ((by_rows ? rows : columns) + unit - 1) / unit;
  constexpr I kGrain = 1 << 19;  // Multiplications.
  at::parallel_for(0, units, 1 + kGrain * units / (c.numel() * a.size(1)), [&](I begin, I end) {
    const I row = by_rows ? begin * unit : 0, column = by_rows ? 0 : begin * unit;
    kernels::multiply({matrix_of(a).from(row, 0), matrix_of(right).from(0, column),
                       matrix_of(c).from(row, column),
                       by_rows ? std::min(rows, end * unit) - row : rows, a.size(1),
                       by_rows ? columns : std::min(columns, end * unit) - column,
                       data(bias, column), adds});
  });
}

struct LinearFunction : torch::autograd::Function<LinearFunction> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& x, const at::Tensor& weight,
                            const Optional& bias) {
    context->save_for_backward({weight.requires_grad() ? x : at::Tensor(), weight});
    context->saved_data["needs"] = std::tuple(x.requires_grad(), bias && bias->requires_grad());
    return product(x, weight.t(), bias.value_or(at::Tensor()));
  }

  static Tensors backward(AutogradContext* context, const Tensors& gradients) {
    refuse_second_derivative();
    const Tensors saved = context->get_saved_variables();
    const auto [of_x, of_bias] = context->saved_data["needs"].to<std::tuple<bool, bool>>();
    const at::Tensor dy = gradients[0].contiguous();
    return {of_x ? product(dy, saved[1]) : at::Tensor(),
            saved[0].defined() ? product(dy.t(), saved[0]) : at::Tensor(),
            of_bias ? dy.sum(0) : at::Tensor()};
  }
};

}  // namespace

bool use_own_products(bool use) { return is_chosen().exchange(use); }

at::Tensor product(const at::Tensor& a, const at::Tensor& b, const at::Tensor& bias) {
  const at::NoGradGuard no_gradients;
  if (!suits_kernel(a, b, bias) || (bias.defined() && bias.sizes() != b.sizes().slice(1)))
    return bias.defined() ? at::addmm(bias, a, b) : a.mm(b);
  at::Tensor c = at::empty({a.size(0), b.size(1)});
  multiply(a, b, c, bias.defined() ? bias.contiguous() : bias, false);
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
  if (suits_kernel(a, b, result) && result.is_contiguous() &&
      result.sizes() == at::IntArrayRef{a.size(0), b.size(1)})
    return multiply(a, b, result, {}, false);
  result.addmm_(a, b, /*beta=*/0);
}

void add_product(const at::Tensor& sum, const at::Tensor& a, const at::Tensor& b) {
  const at::NoGradGuard no_gradients;
  if (suits_kernel(a, b, sum) && sum.is_contiguous() &&
      sum.sizes() == at::IntArrayRef{a.size(0), b.size(1)})
    return multiply(a, b, sum, {}, true);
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
  if (!is_chosen() || !x.is_cpu() || x.dim() < 2 || weight.dim() != 2)
    return at::linear(x, weight, bias);
  const at::Tensor rows = x.flatten(0, -2);
  if (!suits_kernel(rows, weight.t(), bias)) return at::linear(x, weight, bias);
  at::DimVector shape(x.sizes());
  shape.back() = weight.size(0);
  return at::_unsafe_view(LinearFunction::apply(rows, weight, dense(bias)), shape);
}

at::Tensor low_precision(const at::Tensor& weight) {
  return weight.defined() && gpu::takes(weight) ? on_gpu::low_precision(weight) : weight;
}

at::Tensor embedding(const at::Tensor& table, const at::Tensor& ids, std::int64_t padding) {
  return gpu::takes(table) && table.dim() == 2 && ids.numel() > 0
             ? on_gpu::embedding(table, ids, padding)
             : at::embedding(table, ids, padding);
}

}  // namespace trainyard::layers
