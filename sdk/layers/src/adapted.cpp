#include "adapted.hpp"

#include <trainyard/nf4.hpp>

#include "cpu_functions.hpp"
#include "gpu_functions.hpp"
#include "kernel_calls.hpp"
#include "trainyard/layers/products.hpp"

namespace trainyard::layers {
namespace {

// The inputs of the one step that autograd records. What it saves is those, and kLow.
enum Input : std::uint8_t { kX, kFactor, kWeight, kBias, kDown, kUp, kLow };

at::Tensor matrix_as(at::ScalarType type, const at::Tensor& weight, at::IntArrayRef shape) {
  return weight.is_floating_point() ? working_copy({weight}, type)
                                    : nf4::unpack(weight, shape, type);
}

at::Tensor composed(const at::Tensor& x, const Adapted& m) {
  const at::Tensor weight =
      m.weight.is_floating_point() ? m.weight : nf4::unpack(m.weight, m.shape, at::kFloat);
  const at::Tensor y = layers::linear(x, weight, m.bias);
  return m.down.defined() ? y + layers::linear(layers::linear(x, m.down) * m.scale, m.up) : y;
}

bool can_fuse(const at::Tensor& x, const Adapted& m) {
  return gpu::wants_kernels() && !m.weight.requires_grad() && x.dim() > 0 && x.numel() > 0 &&
         x.size(-1) == m.shape[1];
}

at::Tensor fused(const at::Tensor& x, const at::Tensor& factor,
                 std::optional<kernels::Activation> activation, const Adapted& m) {
  const at::ScalarType type = on_gpu::product_type(x);
  const Tensors inputs{x.to(type).reshape({-1, m.shape[1]}).contiguous(),
                       factor.defined() ? factor.reshape({-1, m.shape[1]}).contiguous() : factor,
                       m.weight,
                       m.bias,
                       m.down,
                       m.up};
  const auto forward = [&](Tensors& saved) -> Tensors {
    saved = inputs;
    const at::Tensor rows =
        activation ? ActivationCall{*activation, inputs[kX], {}, inputs[kFactor]}.forward()
                   : inputs[kX];
    const at::Tensor y = product(rows, matrix_as(type, m.weight, m.shape).t(),
                                 m.bias.defined() ? working_copy({m.bias}, type) : m.bias);
    if (m.down.defined()) {
      saved.push_back(product(rows, working_copy({m.down}, type).t()).mul_(m.scale));
      add_product(y, saved[kLow], working_copy({m.up}, type).t());
    } else if (!activation) {
      saved[kX].reset();
    }
    return {y};
  };
  const auto backward = [type, activation, shape = m.shape, scale = m.scale](const Pass& pass) {
    const Tensors& saved = pass.saved;
    const at::Tensor dy = pass.gradients[0].contiguous();
    const at::Tensor dlow = saved[kUp].defined()
                                ? product(dy, working_copy({saved[kUp]}, type)).mul_(scale)
                                : at::Tensor();
    Tensors d(kLow);
    at::Tensor rows = saved[kX];
    if (pass.needs[kX] || activation) {
      d[kX] = product(dy, matrix_as(type, saved[kWeight], shape));
      if (dlow.defined()) add_product(d[kX], dlow, working_copy({saved[kDown]}, type));
    }
    if (activation) {
      const auto back = ActivationCall{*activation, saved[kX], {}, saved[kFactor]}.backward(
          d[kX], pass.needs[kDown]);
      rows = back.y;
      d[kFactor] = back.dfactor;
    }
    if (pass.needs[kBias]) d[kBias] = dy.sum(0, false, saved[kBias].scalar_type());
    if (pass.needs[kDown]) d[kDown] = wide_product(dlow.t(), rows).to(saved[kDown].dtype());
    if (pass.needs[kUp]) d[kUp] = wide_product(dy.t(), saved[kLow]).to(saved[kUp].dtype());
    return d;
  };
  at::DimVector shape(x.sizes());
  shape.back() = m.shape[0];
  return at::_unsafe_view(differentiable(inputs, forward, backward)[0], shape);
}

}  // namespace

at::Tensor adapted_linear(const at::Tensor& x, const Adapted& matrix) {
  return can_fuse(x, matrix) ? fused(x, {}, {}, matrix) : composed(x, matrix);
}

at::Tensor adapted_linear(const Activated& in, const Adapted& matrix) {
  const auto kernel = kernel_for(in);
  if (kernel && !in.bias.defined() && can_fuse(in.x, matrix) &&
      on_gpu::product_type(in.x) == at::kFloat)
    return fused(in.x, in.factor, kernel, matrix);
  return adapted_linear(activate(in), matrix);
}

}  // namespace trainyard::layers
