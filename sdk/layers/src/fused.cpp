#include "trainyard/layers/fused.hpp"

#include <trainyard/error.hpp>

#include "activation_calls.hpp"
#include "gpu_functions.hpp"
#include "kernel_calls.hpp"
#include "trainyard/layers/products.hpp"

namespace trainyard::layers {
namespace {

using I = std::int64_t;

struct NormFunction : torch::autograd::Function<NormFunction> {
  // With a weight for each sample, each is a part.
  static Parts parts_of(const at::Tensor& x, const at::Tensor& weight) {
    Parts parts = Parts::of(x);
    if (weight.dim() == 2) parts.size = x.size(1);
    return parts;
  }

  static at::Tensor forward(AutogradContext* context, const at::Tensor& x, const at::Tensor& weight,
                            const Optional& bias, double eps, bool rms) {
    context->save_for_backward({x, weight});
    context->saved_data["options"] = std::tuple(eps, rms, bias.has_value());
    at::Tensor y = at::empty_like(x);
    const at::Tensor shift = bias.value_or(at::Tensor());
    const Parts parts = parts_of(x, weight);
    parts.run([&](I part, I at, I rows) {
      const I own = weight.dim() == 2 ? part * parts.width : 0;
      kernels::norm({data(x, at), rows, parts.width, data(weight, own), data(shift, own),
                     static_cast<float>(eps), rms},
                    data(y, at));
    });
    return y;
  }

  static Tensors backward(AutogradContext* context, const Tensors& gradients) {
    refuse_second_derivative();
    const Tensors saved = context->get_saved_variables();
    const auto options = context->saved_data["options"].to<std::tuple<double, bool, bool>>();
    const at::Tensor& weight = saved[1];
    const at::Tensor dy = gradients[0].contiguous();
    const at::Tensor dx = at::empty_like(dy);
    const Parts parts = parts_of(dy, weight);
    at::Tensor sums = at::zeros({2, parts.count(), parts.width});
    parts.run([&](I part, I at, I rows) {
      const I own = part * parts.width;
      kernels::norm_backward(
          {data(saved[0], at), rows, parts.width, data(weight, weight.dim() == 2 ? own : 0),
           nullptr, static_cast<float>(std::get<0>(options)), std::get<1>(options)},
          data(dy, at), data(dx, at), data(sums, own), data(sums, sums.stride(0) + own));
    });
    if (weight.dim() == 1) sums = sums.sum(1);
    return {dx, sums[0], std::get<2>(options) ? sums[1] : at::Tensor(), {}, {}};
  }
};

struct ActivationEntry {
  at::Tensor (*plain)(const at::Tensor&);
  std::optional<kernels::Activation> kernel;
};

const std::map<std::string, ActivationEntry>& activation_table() {
  using A = kernels::Activation;
  static const std::map<std::string, ActivationEntry> table{
      {"gelu", {[](const at::Tensor& x) { return at::gelu(x); }, A::gelu}},
      {"gelu_tanh", {[](const at::Tensor& x) { return at::gelu(x, "tanh"); }, A::gelu_tanh}},
      {"quick_gelu", {[](const at::Tensor& x) { return x * at::sigmoid(1.702 * x); }}},
      {"relu", {[](const at::Tensor& x) { return at::relu(x); }}},
      {"silu", {[](const at::Tensor& x) { return at::silu(x); }, A::silu}},
  };
  return table;
}

const ActivationEntry& entry_of(const Activated& in) {
  const auto found = activation_table().find(in.activation);
  if (found == activation_table().end())
    throw Error("there is no activation '", in.activation, "'");
  return found->second;
}

kernels::ActivationRows rows_of(const ActivationCall& call, I at, I rows) {
  return {call.kind,       data(call.x, at), rows,
          call.x.size(-1), data(call.bias),  data(call.factor, at)};
}

struct ActivateLinear : torch::autograd::Function<ActivateLinear> {
  // saved: x, its bias, the factor, the weight.
  static ActivationCall call_of(I kind, const Tensors& saved) {
    return {static_cast<kernels::Activation>(kind), saved[0], saved[1], saved[2]};
  }

  static at::Tensor forward(AutogradContext* context, const at::Tensor& x, const Optional& shift,
                            const Optional& factor, const at::Tensor& weight, const Optional& bias,
                            I kind) {
    const Tensors saved{x, shift.value_or(at::Tensor()), factor.value_or(at::Tensor()), weight};
    context->save_for_backward(saved);
    context->saved_data["kind"] = kind;
    context->saved_data["biased"] = bias && bias->requires_grad();
    return layers::linear(call_of(kind, saved).forward(), weight, bias.value_or(at::Tensor()))
        .variable_data();
  }

  static Tensors backward(AutogradContext* context, const Tensors& gradients) {
    refuse_second_derivative();
    const Tensors saved = context->get_saved_variables();
    const at::Tensor dout = gradients[0].reshape({-1, saved[3].size(0)});
    const at::Tensor d = product(dout, saved[3]);
    const auto [y, dbias, dfactor] =
        call_of(context->saved_data["kind"].toInt(), saved).backward(d, saved[3].requires_grad());
    return {d.view_as(saved[0]),
            dbias,
            dfactor,
            y.defined() ? product(dout.t(), y) : at::Tensor(),
            context->saved_data["biased"].toBool() ? dout.sum(0) : at::Tensor(),
            {}};
  }
};

struct AddGated : torch::autograd::Function<AddGated> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& x, const at::Tensor& gate,
                            const at::Tensor& branch) {
    context->save_for_backward({gate, branch});
    return at::addcmul(x, gate.unsqueeze(1), branch);
  }

  static Tensors backward(AutogradContext* context, const Tensors& gradients) {
    refuse_second_derivative();
    const Tensors saved = context->get_saved_variables();
    const at::Tensor dy = gradients[0].contiguous();
    Tensors result{dy, at::zeros_like(saved[0]), at::empty_like(dy)};
    const I width = dy.size(2);
    Parts{dy.numel() / width, width, dy.size(1)}.run([&](I sample, I at, I rows) {
      kernels::gate_backward(data(saved[1], at), data(saved[0], sample * width), data(dy, at), rows,
                             width, data(result[2], at), data(result[1], sample * width));
    });
    return result;
  }
};

struct Rotate : torch::autograd::Function<Rotate> {
  static at::Tensor turned(const at::Tensor& x, const at::Tensor& cos, const at::Tensor& sin,
                           float sign) {
    at::Tensor y = at::empty_like(x);
    const I width = x.size(3);
    const I angles = cos.numel();
    Parts{x.numel() / width, width, x.size(2)}.run([&](I token, I at, I heads) {
      const I own = token * (width / 2) % angles;
      kernels::rotate(data(x, at), heads, width, data(cos, own), data(sin, own), sign, data(y, at));
    });
    return y;
  }

  static at::Tensor forward(AutogradContext* context, const at::Tensor& x, const at::Tensor& cos,
                            const at::Tensor& sin) {
    context->save_for_backward({cos, sin});
    return turned(x, cos, sin, 1);
  }

  static Tensors backward(AutogradContext* context, const Tensors& gradients) {
    refuse_second_derivative();
    const Tensors saved = context->get_saved_variables();
    return {turned(gradients[0].contiguous(), saved[0], saved[1], -1), {}, {}};
  }
};

void check_norm(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias) {
  if (x.dim() == 0 || x.size(-1) != weight.size(-1) ||
      (bias.defined() && bias.sizes() != weight.sizes()) ||
      (weight.dim() == 2 && (x.dim() != 3 || x.size(0) != weight.size(0))))
    throw Error("a norm of ", weight.sizes(), " was given ", x.sizes());
}

// The kernels do not broadcast.
bool is_plain(const PendingSum& in) {
  return (!in.branch.defined() || in.branch.sizes() == in.x.sizes()) &&
         (!in.gate.defined() || (in.branch.defined() && in.x.dim() == 3 &&
                                 in.gate.sizes() == at::IntArrayRef{in.x.size(0), in.x.size(2)}));
}

bool is_plain(const Activated& in) {
  return in.x.dim() > 0 && (!in.factor.defined() || in.factor.sizes() == in.x.sizes()) &&
         (!in.bias.defined() || in.bias.sizes() == at::IntArrayRef{in.x.size(-1)});
}

bool suits_gpu(const Activated& in) {
  return gpu::takes({in.x, in.bias, in.factor}) && is_plain(in) &&
         (!in.factor.defined() || in.factor.dtype() == in.x.dtype());
}

}  // namespace

std::optional<kernels::Activation> kernel_for(const Activated& in) {
  const auto kernel = entry_of(in).kernel;
  return has_kernel({in.x, in.bias, in.factor}) && is_plain(in) ? kernel : std::nullopt;
}

at::Tensor ActivationCall::forward() const {
  at::Tensor y = at::empty_like(x);
  Parts::of(x).run(
      [&](I, I at, I rows) { kernels::activate(rows_of(*this, at, rows), data(y, at)); });
  return y;
}

ActivationCall::Backward ActivationCall::backward(const at::Tensor& d, bool wants_y) const {
  const Parts parts = Parts::of(x);
  const at::Tensor y = wants_y ? at::empty_like(d) : at::Tensor();
  const at::Tensor dfactor = factor.defined() ? at::empty_like(factor) : at::Tensor();
  const at::Tensor sums = at::zeros({parts.count(), parts.width});
  parts.run([&](I part, I at, I rows) {
    kernels::activate_backward(rows_of(*this, at, rows), data(d, at), data(y, at),
                               data(dfactor, at), data(sums, part * parts.width));
  });
  return {y, bias.defined() ? sums.sum(0) : at::Tensor(), dfactor};
}

at::Tensor PendingSum::sum() const {
  return !branch.defined() ? x : gate.defined() ? add_gated(x, gate, branch) : x + branch;
}

SumAndNorm add_norm(const PendingSum& in, const at::Tensor& weight, const at::Tensor& bias,
                    const AddNormOptions& options) {
  if (gpu::takes({in.x, in.branch, in.gate, weight, bias}) && is_plain(in) && weight.dim() <= 2) {
    check_norm(in.x, weight, bias);
    return on_gpu::add_norm(in, weight, bias, options);
  }
  const at::Tensor sum = in.sum();
  return {sum,
          norm(sum, options.offset != 0 ? weight + options.offset : weight, bias, options.norm)};
}

at::Tensor norm(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                NormOptions options) {
  const bool by_sample = weight.dim() == 2;
  check_norm(x, weight, bias);
  if (gpu::takes({x, weight, bias}) && weight.dim() <= 2)
    return on_gpu::add_norm({x}, weight, bias, {options}).y;
  if (has_kernel({x, weight, bias}))
    return NormFunction::apply(x.contiguous(), weight.contiguous(), dense(bias), options.eps,
                               options.rms);
  const I width = x.size(-1);
  if (!by_sample && !options.rms)
    return at::layer_norm(x.to(weight.scalar_type()), width, weight, bias, options.eps);
  const auto spread = [&](const at::Tensor& row) { return by_sample ? row.unsqueeze(1) : row; };
  const at::Tensor y = !options.rms ? at::layer_norm(x, width, {}, {}, options.eps) * spread(weight)
                       : by_sample
                           ? at::rms_norm(x, width, {}, options.eps) * spread(weight)
                           : at::rms_norm(x.to(weight.scalar_type()), width, weight, options.eps);
  return bias.defined() ? y + spread(bias) : y;
}

const std::vector<std::string>& activations() {
  static const std::vector<std::string> names = [] {
    std::vector<std::string> all;
    for (const auto& entry : activation_table()) all.push_back(entry.first);
    return all;
  }();
  return names;
}

at::Tensor activate(const Activated& in) {
  if (suits_gpu(in)) return on_gpu::activate(in, false, {}, {});
  const at::Tensor y =
      entry_of(in).plain(in.bias.defined() ? in.x + in.bias.to(in.x.dtype()) : in.x);
  return in.factor.defined() ? y * in.factor : y;
}

at::Tensor activate_linear(const Activated& in, const at::Tensor& weight, const at::Tensor& bias) {
  if (suits_gpu(in) && on_gpu::can_multiply(in.x, weight, bias))
    return on_gpu::activate(in, false, weight, bias);
  const auto kernel = kernel_for(in);
  if (!kernel || !has_kernel({weight, bias})) return layers::linear(activate(in), weight, bias);
  return ActivateLinear::apply(in.x.contiguous(), dense(in.bias), dense(in.factor), weight,
                               dense(bias), static_cast<I>(*kernel));
}

at::Tensor add_gated(const at::Tensor& x, const at::Tensor& gate, const at::Tensor& branch) {
  const PendingSum in{x, branch, gate};
  if (gpu::takes({x, gate, branch}) && is_plain(in)) return on_gpu::add_norm(in, {}, {}, {}).sum;
  if (has_kernel({x, gate, branch}) && is_plain(in))
    return AddGated::apply(x, gate.contiguous(), branch.contiguous());
  return at::addcmul(x, gate.unsqueeze(1), branch);
}

at::Tensor rotate_halves(const at::Tensor& x, const at::Tensor& cos, const at::Tensor& sin) {
  if (on_gpu::can_rotate(x, cos, sin))
    return on_gpu::split_heads(x, x.size(2), {.turned = 1, .cos = cos, .sin = sin}, false)[0];
  if (has_kernel({x, cos, sin}) && x.dim() == 4 && cos.dim() >= 3 && cos.sizes() == sin.sizes() &&
      cos.size(-3) == x.size(1) && 2 * cos.size(-1) == x.size(3))
    return Rotate::apply(x.contiguous(), cos.contiguous(), sin.contiguous());
  const Tensors halves = x.chunk(2, -1);
  return at::cat({at::addcmul(halves[0] * cos, halves[1], sin, -1),
                  at::addcmul(halves[1] * cos, halves[0], sin)},
                 -1)
      .to(x.scalar_type());
}

}  // namespace trainyard::layers
