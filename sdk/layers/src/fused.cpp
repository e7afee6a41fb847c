#include "fused.hpp"

#include <ATen/ATen.h>
#include <ATen/Parallel.h>
#include <torch/csrc/autograd/custom_function.h>

#include "fused_kernels.hpp"

namespace trainyard::layers {
namespace {

using torch::autograd::AutogradContext;
using Tensors = std::vector<at::Tensor>;

constexpr std::int64_t kGrain = 1 << 14;

bool has_kernel(const at::Tensor& a, const at::Tensor& b) {
  return a.is_cpu() && a.scalar_type() == at::kFloat && b.scalar_type() == at::kFloat &&
         a.numel() > 0;
}

float* data(const at::Tensor& tensor) { return tensor.data_ptr<float>(); }

struct RmsNorm : torch::autograd::Function<RmsNorm> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& x, const at::Tensor& weight,
                            double eps) {
    context->save_for_backward({x, weight});
    context->saved_data["eps"] = eps;
    const std::int64_t width = x.size(-1);
    at::Tensor y = at::empty_like(x);
    at::parallel_for(
        0, x.numel() / width, 1 + kGrain / width, [&](std::int64_t begin, std::int64_t end) {
          kernels::rms_norm(
              {data(x) + begin * width, end - begin, width, data(weight), static_cast<float>(eps)},
              data(y) + begin * width);
        });
    return y;
  }

  static Tensors backward(AutogradContext* context, const Tensors& gradients) {
    const Tensors saved = context->get_saved_variables();
    const auto eps = static_cast<float>(context->saved_data["eps"].toDouble());
    const at::Tensor dy = gradients[0].contiguous();
    const at::Tensor dx = at::empty_like(dy);
    const std::int64_t width = dy.size(-1);
    const std::int64_t rows = dy.numel() / width;
    // Fixed parts, so that the sum does not depend on which thread takes which.
    constexpr std::int64_t kPart = 64;
    const at::Tensor sums = at::zeros({(rows + kPart - 1) / kPart, width});
    at::parallel_for(0, sums.size(0), 1, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t part = begin; part < end; ++part) {
        const std::int64_t at = part * kPart * width;
        kernels::rms_norm_backward(
            {data(saved[0]) + at, std::min(kPart, rows - part * kPart), width, data(saved[1]), eps},
            data(dy) + at, data(dx) + at, data(sums) + part * width);
      }
    });
    return {dx, sums.sum(0), {}};
  }
};

struct SwiGlu : torch::autograd::Function<SwiGlu> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& gate, const at::Tensor& x) {
    context->save_for_backward({gate, x});
    at::Tensor y = at::empty_like(x);
    at::parallel_for(0, x.numel(), kGrain, [&](std::int64_t begin, std::int64_t end) {
      kernels::swiglu(data(gate) + begin, data(x) + begin, end - begin, data(y) + begin);
    });
    return y;
  }

  static Tensors backward(AutogradContext* context, const Tensors& gradients) {
    const Tensors saved = context->get_saved_variables();
    const at::Tensor dy = gradients[0].contiguous();
    Tensors result{at::empty_like(dy), at::empty_like(dy)};
    at::parallel_for(0, dy.numel(), kGrain, [&](std::int64_t begin, std::int64_t end) {
      kernels::swiglu_backward(data(saved[0]) + begin, data(saved[1]) + begin, data(dy) + begin,
                               end - begin, data(result[0]) + begin, data(result[1]) + begin);
    });
    return result;
  }
};

}  // namespace

at::Tensor rms_norm(const at::Tensor& x, const at::Tensor& weight, double eps) {
  if (has_kernel(x, weight) && x.size(-1) == weight.numel())
    return RmsNorm::apply(x.contiguous(), weight, eps);
  return at::rms_norm(x.to(weight.scalar_type()), weight.sizes(), weight, eps);
}

at::Tensor swiglu(const at::Tensor& gate, const at::Tensor& x) {
  return has_kernel(gate, x) && gate.sizes() == x.sizes()
             ? SwiGlu::apply(gate.contiguous(), x.contiguous())
             : at::silu(gate) * x;
}

}  // namespace trainyard::layers
