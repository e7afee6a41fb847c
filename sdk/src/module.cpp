#include "trainyard/module.hpp"

#include <algorithm>

namespace trainyard {
namespace {

NamedTensors defined(const torch::OrderedDict<std::string, at::Tensor>& tensors) {
  NamedTensors named;
  for (const auto& item : tensors) {
    if (item.value().defined()) named.emplace_back(item.key(), item.value());
  }
  return named;
}

void rest_frozen(torch::nn::Module& module) {
  const Tensors parameters = module.parameters();
  if (!parameters.empty() && std::ranges::none_of(parameters, &at::Tensor::requires_grad)) {
    module.eval();
    return;
  }
  for (const auto& child : module.children()) rest_frozen(*child);
}

}  // namespace

NamedTensors ModuleModel::weights() { return defined(named_parameters()); }
NamedTensors ModuleModel::statistics() { return defined(named_buffers()); }

void ModuleModel::set_training(bool training) {
  train(training);
  if (training) rest_frozen(*this);
}

}  // namespace trainyard
