#include "trainyard/layers/basic.hpp"

#include <trainyard/error.hpp>
#include "fused.hpp"

namespace trainyard::layers {
namespace {

const std::map<std::string, at::Tensor (*)(const at::Tensor&)>& activation_table() {
  static const std::map<std::string, at::Tensor (*)(const at::Tensor&)> table{
      {"gelu", [](const at::Tensor& x) { return at::gelu(x); }},
      {"gelu_tanh", [](const at::Tensor& x) { return at::gelu(x, "tanh"); }},
      {"quick_gelu", [](const at::Tensor& x) { return x * at::sigmoid(1.702 * x); }},
      {"relu", [](const at::Tensor& x) { return at::relu(x); }},
      {"silu", [](const at::Tensor& x) { return at::silu(x); }},
  };
  return table;
}

}  // namespace

Linear::Linear(std::int64_t inputs, std::int64_t outputs, bool has_bias, double spread)
    : weight(register_parameter("weight", at::empty({outputs, inputs}).normal_(0, spread))) {
  if (has_bias) bias = register_parameter("bias", at::zeros({outputs}));
}

at::Tensor Linear::forward(const at::Tensor& x) const {
  at::Tensor y = at::linear(x, weight, bias);
  if (!down_.defined()) return y;
  const at::Tensor low = at::linear(at::dropout(x, lora_.dropout, is_training()), down_);
  return y + at::linear(low * (lora_.alpha / static_cast<double>(lora_.rank)), up_);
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

Norm::Norm(std::int64_t width, NormOptions options)
    : options_(options), weight_(register_parameter("weight", at::ones({width}))) {
  if (!options.rms) bias_ = register_parameter("bias", at::zeros({width}));
}

at::Tensor Norm::forward(const at::Tensor& x) const {
  if (options_.rms) return rms_norm(x, weight_, options_.eps);
  return at::layer_norm(x, weight_.sizes(), weight_, bias_, options_.eps);
}

const std::vector<std::string>& activations() {
  static const std::vector<std::string> names = [] {
    std::vector<std::string> all;
    for (const auto& entry : activation_table()) all.push_back(entry.first);
    return all;
  }();
  return names;
}

Mlp::Mlp(const MlpOptions& options) : is_swiglu_(options.gated && options.activation == "silu") {
  const auto found = activation_table().find(options.activation);
  if (found == activation_table().end())
    throw Error("there is no activation '", options.activation, "'");
  activation_ = found->second;
  const auto add = [&](const char* name, std::int64_t inputs, std::int64_t outputs) {
    return register_module(name,
                           std::make_shared<Linear>(inputs, outputs, options.bias, options.spread));
  };
  if (options.gated) gate_ = add("gate", options.width, options.hidden);
  fc1_ = add("fc1", options.width, options.hidden);
  fc2_ = add("fc2", options.hidden, options.width);
}

at::Tensor Mlp::forward(const at::Tensor& x) const {
  if (is_swiglu_) return fc2_->forward(swiglu(gate_->forward(x), fc1_->forward(x)));
  return fc2_->forward(gate_ ? activation_(gate_->forward(x)) * fc1_->forward(x)
                             : activation_(fc1_->forward(x)));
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
