#include "graph/teachers.hpp"

#include <c10/util/ScopeExit.h>

namespace trainyard::host {

void set_mode(const Staged<Model>& model, bool training, Weights& weights) {
  const std::vector<Parameter*> held = weights.hold_still({});
  model.call(&Model::set_training, training);
  weights.hold_still(held);
}

void Teachers::check(const NodePlan& node, const Staged<Model>& model) {
  if (node.weight_set != kBaseWeights || model.unguarded().as<Adapters>() != nullptr) return;
  raise_fault(
      node.table["host"]["weight_set"], node.key() + ".host.weight_set",
      fmt::format("model.{} has no adapters to switch off", node.owner),
      "give it `lora`, or write \"initial\" for a frozen copy of the weights that it starts with");
}

Fields Teachers::run(const NodePlan& node, const Staged<Model>& model, bool is_training,
                     const std::function<Fields()>& forward) {
  const at::NoGradGuard no_gradients;
  Adapters* adapters = node.weight_set == kBaseWeights ? model.unguarded().as<Adapters>() : nullptr;
  const auto teach = [&](bool teaches) {
    if (is_training) set_mode(model, !teaches, weights_);
    if (adapters != nullptr) adapters->use_adapters(!teaches);
  };
  teach(true);
  const auto leave = c10::make_scope_exit([&] { teach(false); });
  if (adapters != nullptr) return detached(forward(), node.owner);

  Fields out;
  blocks_.drop_gather_ahead();
  weights_.lend_set(node.weight_set, node.owner, [&] {
    out = detached(forward(), node.owner);
    blocks_.drop_gather_ahead();
  });
  return out;
}

// An output may be one of the parameters, which are about to get their live values back.
Fields Teachers::detached(const Fields& out, const std::string& owner) const {
  const std::vector<Parameter*> parameters = weights_.trainable(owner);
  Fields own = out;
  for (const auto& [port, field] : out) {
    if (const auto* nested = field.is_object() ? field.object().as<NestedFields>() : nullptr)
      own.set(port, Field(std::make_shared<NestedFields>(detached(nested->fields, owner))));
    if (!field.is_tensor()) continue;
    const at::Tensor tensor = field.tensor();
    const bool is_weight = std::ranges::any_of(
        parameters, [&](const Parameter* each) { return tensor.is_alias_of(each->tensor); });
    if (is_weight || tensor.requires_grad())
      own.set(port, is_weight ? tensor.clone() : tensor.detach());
  }
  return own;
}

}  // namespace trainyard::host
