#include "trainyard/layers/fused.hpp"

#include <trainyard/error.hpp>

#include "cpu_functions.hpp"
#include "cpu_products.hpp"
#include "gpu_functions.hpp"
#include "kernel_calls.hpp"
#include "trainyard/layers/products.hpp"

namespace trainyard::layers {
namespace {

using I = std::int64_t;

struct ActivationEntry {
  at::Tensor (*plain)(const at::Tensor&);
  std::optional<kernels::Activation> kernel;
};

const std::map<std::string, ActivationEntry>& activation_table() {
  using A = kernels::Activation;
  static const std::map<std::string, ActivationEntry> table{
      {"gelu", {[](const at::Tensor& x) { return at::gelu(x); }, A::gelu}},
      {"gelu_tanh", {[](const at::Tensor& x) { return at::gelu(x, "tanh"); }, A::gelu_tanh}},
      {"quick_gelu",
       {[](const at::Tensor& x) { return x * at::sigmoid(1.702 * x); }, A::quick_gelu}},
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

at::Tensor PendingSum::sum() const {
  return !branch.defined() ? x : gate.defined() ? add_gated(x, gate, branch) : x + branch;
}

SumAndNorm add_norm(const PendingSum& in, const at::Tensor& weight, const at::Tensor& bias,
                    const AddNormOptions& options) {
  if (gpu::takes({in.x, in.branch, in.gate, weight, bias}) && is_plain(in) && weight.dim() <= 2) {
    check_norm(in.x, weight, bias);
    return on_gpu::add_norm(in, weight, bias, options);
  }
  if (has_kernel({in.x, in.branch, in.gate, weight, bias}) && is_plain(in) && weight.dim() <= 2) {
    check_norm(in.x, weight, bias);
    return on_cpu::add_norm(in, weight, bias, options, /*gives_sum=*/true);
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
    return on_cpu::add_norm({x}, weight, bias, {options}, /*gives_sum=*/false).y;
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
  if (!kernel || !on_cpu::suits_linear(in.x, weight, bias))
    return layers::linear(activate(in), weight, bias);
  const auto own = [](const at::Tensor& tensor) { return dense(tensor).value_or(at::Tensor()); };
  return on_cpu::activate_linear({*kernel, own(in.x), own(in.bias), own(in.factor)}, weight, bias);
}

at::Tensor dropout(const at::Tensor& x, double rate, bool is_training) {
  return is_training && rate > 0 && rate < 1 && has_kernel({x}) ? on_cpu::dropout(x, rate)
                                                                : at::dropout(x, rate, is_training);
}

at::Tensor cross_entropy_in_place(at::Tensor& logits, const at::Tensor& labels, double scale) {
  if (gpu::takes(logits)) return gpu::cross_entropy(logits, labels, scale);
  if (has_kernel({logits}) && logits.dim() == 2 && logits.stride(1) == 1 &&
      labels.sizes() == logits.sizes().slice(0, 1))
    return on_cpu::cross_entropy(logits, labels, scale);
  const at::Tensor places = labels.unsqueeze(1);
  logits = logits.log_softmax(1, at::kFloat);
  at::Tensor losses = -logits.gather(1, places).squeeze(1);
  if (scale == 0) return losses;
  logits.exp_().scatter_add_(1, places, at::full_like(places, -1, at::kFloat));
  if (scale != 1) logits.mul_(scale);
  return losses;
}

at::Tensor add_gated(const at::Tensor& x, const at::Tensor& gate, const at::Tensor& branch) {
  const PendingSum in{x, branch, gate};
  if (gpu::takes({x, gate, branch}) && is_plain(in)) return on_gpu::add_norm(in, {}, {}, {}).sum;
  if (has_kernel({x, gate, branch}) && is_plain(in))
    return on_cpu::add_norm(in, {}, {}, {}, /*gives_sum=*/true).sum;
  return at::addcmul(x, gate.unsqueeze(1), branch);
}

at::Tensor rotate_halves(const at::Tensor& x, const at::Tensor& cos, const at::Tensor& sin) {
  if (on_gpu::can_rotate(x, cos, sin))
    return on_gpu::split_heads(x, x.size(2), {.turned = 1, .cos = cos, .sin = sin}, false)[0];
  if (has_kernel({x, cos, sin}) && x.dim() == 4 && cos.dim() >= 3 && cos.sizes() == sin.sizes() &&
      cos.size(-3) == x.size(1) && 2 * cos.size(-1) == x.size(3))
    return on_cpu::rotate_halves(x, cos, sin);
  const Tensors halves = x.chunk(2, -1);
  return at::cat({at::addcmul(halves[0] * cos, halves[1], sin, -1),
                  at::addcmul(halves[1] * cos, halves[0], sin)},
                 -1)
      .to(x.scalar_type());
}

}  // namespace trainyard::layers
