// The gradients of norms, activations, rotary positions and moved rows.
#include <ATen/ATen.h>
#include <ATen/autocast_mode.h>

#include "gpu_functions.hpp"

namespace trainyard::layers::on_gpu {
namespace {

using I = std::int64_t;

// From [width] or [N, width] to [1 or N, 1, width].
at::Tensor by_sample(const at::Tensor& row) {
  return !row.defined() ? row : row.dim() == 1 ? row.view({1, 1, -1}) : row.unsqueeze(1);
}

at::Tensor shaped(const at::Tensor& tensor, at::IntArrayRef shape) {
  return tensor.defined() ? tensor.reshape(shape) : tensor;
}

at::ScalarType normed_type(const at::Tensor& x, const at::Tensor& weight, bool for_product) {
  if (at::autocast::is_autocast_enabled(at::kCUDA))
    return for_product ? product_type(x) : at::kFloat;
  return weight.dim() == 1 ? weight.scalar_type()
                           : at::promote_types(x.scalar_type(), weight.scalar_type());
}

}  // namespace

// The sum is an output even without a branch, so that its gradient comes back to the same kernel.
SumAndNorm add_norm(const PendingSum& in, const at::Tensor& weight, const at::Tensor& bias,
                    const AddNormOptions& options) {
  const at::ScalarType y_type =
      weight.defined() ? normed_type(in.x, weight, options.for_product) : at::kFloat;
  const bool has_samples = in.gate.defined() || (weight.defined() && weight.dim() == 2);
  const std::array<I, 3> rows{has_samples ? in.x.size(0) : 1, -1, in.x.size(-1)};
  const auto call = [rows, options](const Tensors& t) {
    return gpu::Norm{shaped(t[0], rows), by_sample(t[1]), shaped(t[2], rows), by_sample(t[3]),
                     by_sample(t[4]),    options.offset,  options.norm.eps,   options.norm.rms};
  };
  const Tensors inputs{in.x, in.gate, in.branch, weight, bias};
  const auto forward = [&, records = at::GradMode::is_enabled()](Tensors& saved) -> Tensors {
    const gpu::Normed out = gpu::norm(call(inputs), y_type, records);
    const at::Tensor sum = out.sum.defined() ? out.sum.view(in.x.sizes()).variable_data() : in.x;
    saved = {out.unit, in.gate, in.gate.defined() ? in.branch : at::Tensor(),
             weight,   bias,    out.scales};
    return {sum, shaped(out.y, in.x.sizes())};
  };
  const auto branch_type =
      in.branch.defined() ? std::optional(in.branch.scalar_type()) : std::nullopt;
  const auto backward = [call, rows, branch_type, x_type = in.x.scalar_type(),
                         shape = in.x.sizes().vec()](const Pass& pass) -> Tensors {
    const auto& [dsum, dy] = std::tie(pass.gradients[0], pass.gradients[1]);
    const Tensors& t = pass.saved;
    const bool shares = !t[1].defined() && branch_type == x_type;
    const gpu::NormGradients d =
        gpu::norm_backward(call(t), t[5], shaped(dsum, rows), shaped(dy, rows), x_type,
                           shares || !pass.needs[2] ? std::nullopt : branch_type);
    Sums sums;
    const auto sum_for = [&](int input, const at::Tensor& parts) {
      return pass.needs[input] ? sums.add(parts, t[input]) : at::Tensor();
    };
    const Tensors result{d.dx.view(shape), sum_for(1, d.dgate),
                         shaped(shares ? d.dx : d.dbranch, shape), sum_for(3, d.dweight),
                         sum_for(4, d.dbias)};
    sums.finish();
    return result;
  };
  const Tensors out = differentiable(inputs, forward, backward);
  return {out[0], out[1]};
}

at::Tensor activate(const Activated& in, bool is_joined, const at::Tensor& weight,
                    const at::Tensor& bias) {
  const at::ScalarType type = weight.defined() ? product_type(in.x) : in.x.scalar_type();
  const auto call = [name = in.activation, is_joined](const Tensors& t) {
    if (!is_joined) return gpu::Activation{name, t[0], t[1], t[2]};
    const Tensors halves = t[0].chunk(2, 1);
    return gpu::Activation{name, halves[0], t[1], halves[1]};
  };
  const std::array<I, 2> rows{-1, in.x.size(-1)};
  const Tensors inputs{in.x.to(type).reshape(rows), in.bias, shaped(in.factor, rows), weight, bias};
  const auto forward = [&](Tensors& saved) -> Tensors {
    saved = inputs;
    const at::Tensor y = gpu::activate(call(inputs));
    if (!weight.defined()) return {y};
    const at::Tensor right = working_copy({weight}, type).t();
    return {bias.defined() ? at::addmm(working_copy({bias}, type), y, right) : y.mm(right)};
  };
  const auto backward = [call, type](const Pass& pass) {
    const Tensors& t = pass.saved;
    const at::Tensor dout = pass.gradients[0].contiguous();
    const at::Tensor y = t[3].defined() ? dout.mm(working_copy({t[3]}, type)) : dout.clone();
    const gpu::ActivationGradients d = gpu::activate_backward(call(t), y);
    Sums sums;
    Tensors result{d.both.slice(1, 0, t[0].size(1)),
                   pass.needs[1] ? sums.add(d.dbias, t[1]) : at::Tensor(),
                   d.both.slice(1, t[0].size(1))};
    sums.finish();
    if (!t[3].defined()) return result;
    const Tensors biases(t[4].defined() ? 1 : 0, t[4]);
    std::ranges::copy(parameter_gradients(t[3], biases, {pass.needs[3], pass.needs[4]}, y, dout),
                      std::back_inserter(result));
    return result;
  };
  at::DimVector shape(in.x.sizes());
  shape.back() = -1;
  return at::_unsafe_view(differentiable(inputs, forward, backward)[0], shape);
}

bool can_rotate(const at::Tensor& x, const at::Tensor& cos, const at::Tensor& sin) {
  return gpu::takes({x, cos, sin}) && x.dim() == 4 && (cos.dim() == 3 || cos.dim() == 4) &&
         cos.sizes() == sin.sizes() && cos.size(-3) == x.size(1) && cos.size(-2) == 1 &&
         2 * cos.size(-1) == x.size(3) &&
         (cos.dim() == 3 || cos.size(0) == 1 || cos.size(0) == x.size(0)) && !cos.requires_grad() &&
         !sin.requires_grad();
}

Tensors split_heads(const at::Tensor& x, at::IntArrayRef heads, const gpu::Rotation& how,
                    bool in_place) {
  const auto groups_of = [counts = heads.vec()](const at::Tensor& all) {
    return all.flatten(0, 1).split_with_sizes(counts, 1);
  };
  const auto forward = [&](Tensors& saved) {
    const std::array<I, 2> angles{-1, x.size(3) / 2};
    saved = {shaped(how.cos, angles), shaped(how.sin, angles)};
    const at::Tensor source = x.variable_data().contiguous();
    const at::Tensor target = in_place ? source : at::empty_like(source);
    gpu::Rotation call{groups_of(source), groups_of(target), how.turned,
                       saved[0],          saved[1],          how.adjacent};
    for (Tensors* groups : {&call.from, &call.to})
      groups->resize(in_place ? how.turned : heads.size());
    if (!call.from.empty()) gpu::rotate(call);
    return target.split_with_sizes(heads, 2);
  };
  const auto backward = [groups_of, shape = x.sizes().vec(), options = x.options(),
                         turned = how.turned,
                         adjacent = how.adjacent](const Pass& pass) -> Tensors {
    const at::Tensor dx = at::empty(shape, options);
    gpu::Rotation call{{}, groups_of(dx), turned, pass.saved[0], pass.saved[1], adjacent, true};
    for (const at::Tensor& gradient : pass.gradients) {
      call.from.push_back(gradient.defined() ? gradient.flatten(0, 1)
                                             : at::zeros_like(call.to[call.from.size()]));
    }
    gpu::rotate(call);
    return {dx};
  };
  return differentiable({x}, forward, backward);
}

at::Tensor move_rows(const at::Tensor& x, const RowMap& map, at::ScalarType dtype) {
  const auto gathered = [](const at::Tensor& from, const at::Tensor& sources, at::ScalarType type) {
    at::DimVector shape(from.sizes());
    shape[0] = sources.size(0);
    return gpu::gather_rows(from.reshape({from.size(0), -1}), sources, type).view(shape);
  };
  const auto forward = [&](Tensors& saved) -> Tensors {
    saved = {map.targets};
    return {gathered(x, map.sources, dtype)};
  };
  return differentiable({x}, forward, [gathered, type = x.scalar_type()](const Pass& pass) {
    return Tensors{gathered(pass.gradients[0], pass.saved[0], type)};
  })[0];
}

}  // namespace trainyard::layers::on_gpu
