#include "trainyard/layers/basic.hpp"

#include "gpu_functions.hpp"
#include "trainyard/layers/products.hpp"

namespace trainyard::layers {

Linear::Linear(std::int64_t inputs, std::int64_t outputs, bool has_bias, double spread)
    : weight(register_parameter("weight", normal_values({outputs, inputs}, spread))) {
  if (has_bias) bias = register_parameter("bias", at::zeros({outputs}));
}

at::Tensor Linear::forward(const at::Tensor& x) const {
  at::Tensor y = layers::linear(x, weight, bias);
  if (!has_lora()) return y;
  const at::Tensor low = layers::linear(at::dropout(x, lora_.dropout, is_training()), down_);
  return y + layers::linear(low * (lora_.alpha / static_cast<double>(lora_.rank)), up_);
}

at::Tensor Linear::after(const std::string& activation, const Linear& before, const at::Tensor& x,
                         const at::Tensor& factor) const {
  // On a GPU without the kernels, the product adds its bias for nothing.
  const Activated in =
      before.has_lora() || !(x.is_cpu() || gpu::takes(x))
          ? Activated{activation, before.forward(x), {}, factor}
          : Activated{activation, layers::linear(x, before.weight), before.bias, factor};
  return has_lora() ? forward(activate(in)) : activate_linear(in, weight, bias);
}

at::Tensor Linear::together(const std::vector<std::shared_ptr<Linear>>& layers,
                            const at::Tensor& x) {
  // Weights that have no lasting copy are joined on each call, which only many rows repay.
  constexpr std::int64_t kManyRows = 256;
  if (!at::GradMode::is_enabled() && x.numel() < kManyRows * x.size(-1)) return {};
  Tensors weights, biases;
  for (const auto& layer : layers) {
    if (layer->has_lora() || !on_gpu::can_multiply(x, layer->weight, layer->bias)) return {};
    weights.push_back(layer->weight);
    if (layer->bias.defined()) biases.push_back(layer->bias);
  }
  if (!biases.empty() && biases.size() != weights.size()) return {};
  return on_gpu::linear(x, weights, biases);
}

void Linear::draw_glorot() {
  const double bound = std::sqrt(6 / static_cast<double>(weight.size(0) + weight.size(1)));
  weight.detach().uniform_(-bound, bound);
}

void Linear::add_lora(const LoraOptions& options) {
  lora_ = options;
  const auto add = [&](const char* name, const at::Tensor& values) {
    return register_module(name, std::make_shared<Module>())->register_parameter("weight", values);
  };
  const double bound = 1 / std::sqrt(weight.size(1));
  down_ = add("lora_A", at::empty({options.rank, weight.size(1)}).uniform_(-bound, bound));
  up_ = add("lora_B", at::zeros({weight.size(0), options.rank}));
}

at::Tensor Linear::merged_weight() const {
  if (!down_.defined()) return weight;
  return at::addmm(weight.to(at::kFloat), up_, down_, 1,
                   lora_.alpha / static_cast<double>(lora_.rank));
}

Norm::Norm(std::int64_t width, NormOptions options, double offset)
    : options_(options),
      offset_(offset),
      weight_(register_parameter("weight", at::full({width}, 1 - offset, at::kFloat))) {
  if (!options.rms) bias_ = register_parameter("bias", at::zeros({width}));
}

at::Tensor Norm::forward(const at::Tensor& x) const {
  return offset_ == 0 ? norm(x, weight_, bias_, options_) : after({x}, false).y;
}

SumAndNorm Norm::after(const PendingSum& in, bool for_product) const {
  return add_norm(in, weight_, bias_, {options_, offset_, for_product});
}

Mlp::Mlp(const MlpOptions& options) : activation_(options.activation) {
  const auto add = [&](const char* name, std::int64_t inputs, std::int64_t outputs) {
    auto matrix = layers::add<Linear>(*this, name, inputs, outputs, options.bias, options.spread);
    if (options.glorot) matrix->draw_glorot();
    return matrix;
  };
  if (options.gated) gate_ = add("gate", options.width, options.hidden);
  fc1_ = add("fc1", options.width, options.hidden);
  fc2_ = add("fc2", options.hidden, options.width);
}

at::Tensor Mlp::forward(const at::Tensor& x) const {
  if (const at::Tensor both = gate_ ? Linear::together({gate_, fc1_}, x) : at::Tensor();
      both.defined()) {
    return fc2_->has_lora() ? fc2_->forward(on_gpu::activate({activation_, both}, true, {}, {}))
                            : on_gpu::activate({activation_, both}, true, fc2_->weight, fc2_->bias);
  }
  return gate_ ? fc2_->after(activation_, *gate_, x, fc1_->forward(x))
               : fc2_->after(activation_, *fc1_, x);
}

NamedTensors renamed(NamedTensors tensors, const Renaming& rules) {
  for (auto& [name, tensor] : tensors) {
    for (const auto& [from, to] : rules) {
      const std::string_view text = std::string_view(from).substr(from.starts_with('^') ? 1 : 0);
      const std::size_t at = name.find(text);
      if (from.starts_with('^') ? at == 0 : at != std::string::npos)
        name.replace(at, text.size(), to);
    }
  }
  return tensors;
}

}  // namespace trainyard::layers
