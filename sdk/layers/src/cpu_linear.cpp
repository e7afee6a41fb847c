// Linear layers on the CPU, which write their gradients straight into the host's buckets.
#include "cpu_products.hpp"

#include <ATen/autocast_mode.h>

#include "kernel_calls.hpp"

namespace trainyard::layers::on_cpu {

bool suits_linear(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias) {
  return has_kernel({x, weight, bias}) && x.dim() >= 2 && weight.dim() == 2 &&
         x.size(-1) == weight.size(1) && !at::autocast::is_autocast_enabled(at::kCPU) &&
         (!bias.defined() || bias.sizes() == weight.sizes().slice(0, 1));
}

std::array<at::Tensor, 2> parameter_gradients(const at::Tensor& weight, const at::Tensor& bias,
                                              const at::Tensor& x, const at::Tensor& dy) {
  std::array<at::Tensor, 2> left;
  const auto place_for = [](const at::Tensor& parameter, at::Tensor& own) {
    const auto place = parameter.is_contiguous() ? claim_gradient({parameter}) : std::nullopt;
    return place ? *place : GradientPlace{own = parameter.new_empty(parameter.sizes())};
  };
  at::Tensor sums;
  if (bias.defined()) {
    const GradientPlace place = place_for(bias, left[1]);
    sums = place.adds ? place.tensor : place.tensor.zero_();
  }
  if (weight.defined()) {
    const GradientPlace place = place_for(weight, left[0]);
    multiply(place.tensor, transposed(dy), x, {.adds = place.adds, .row_sums = sums});
  } else if (sums.defined()) {
    sums.add_(dy.flatten(0, -2).sum(0));
  }
  return left;
}

Tensors linear(const at::Tensor& x, const Tensors& weights, const Tensors& biases) {
  const std::size_t count = weights.size();
  Tensors inputs = weights;
  inputs.insert(inputs.end(), biases.begin(), biases.end());
  inputs.push_back(x);
  const auto forward = [&](Tensors& saved) {
    saved = inputs;
    const at::Tensor rows = Factor(x).tensor;
    saved.back() = std::ranges::any_of(weights, &at::Tensor::requires_grad) ? rows : at::Tensor();
    Tensors outputs;
    for (std::size_t i = 0; i < count; ++i) {
      at::DimVector shape(x.sizes());
      shape.back() = weights[i].size(0);
      outputs.push_back(at::empty(shape, at::kFloat));
      multiply(outputs[i], rows, transposed(weights[i]), {biases[i]});
    }
    return outputs;
  };
  const auto backward = [count, shape = x.sizes().vec()](const Pass& pass) {
    Tensors d(pass.saved.size());
    for (std::size_t i = 0; i < count; ++i) {
      if (!pass.gradients[i].defined()) continue;
      const at::Tensor dy = pass.gradients[i].contiguous();
      const auto own =
          parameter_gradients(pass.wanted(i), pass.wanted(count + i), pass.saved.back(), dy);
      d[i] = own[0], d[count + i] = own[1];
      if (!pass.needs.back()) continue;
      const bool adds = d.back().defined();
      if (!adds) d.back() = at::empty(shape, at::kFloat);
      multiply(d.back(), dy, pass.saved[i], {.adds = adds});
    }
    return d;
  };
  return differentiable(inputs, forward, backward);
}

}  // namespace trainyard::layers::on_cpu
