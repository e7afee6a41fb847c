#include "graph/recompute.hpp"

#include <c10/util/ScopeExit.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/csrc/autograd/functions/accumulate_grad.h>

#include <set>

#include "graph/autocast.hpp"
#include "trainyard/kernels.hpp"

namespace trainyard::host {
namespace {

using torch::autograd::AutogradContext;

thread_local SecondRun stage = SecondRun::none;

struct Replay : torch::CustomClassHolder {
  BlockBody body;
  std::size_t inputs = 0;
  Tensors parameters;
  Pieces buffers;
  at::Device device = at::kCPU;
  std::optional<at::ScalarType> autocast;
  at::Tensor generator_state;
};

at::Generator generator_of(at::Device device) {
  return at::globalContext().defaultGenerator(device);
}

// A weight that the block uses but did not declare would silently get no gradient.
void check_leaves(const Tensors& outputs, const Tensors& declared) {
  std::set<const void*> seen;
  for (const at::Tensor& tensor : declared) seen.insert(tensor.unsafeGetTensorImpl());
  std::vector<const torch::autograd::Node*> open;
  for (const at::Tensor& output : outputs) open.push_back(output.grad_fn().get());
  while (!open.empty()) {
    const torch::autograd::Node* node = open.back();
    open.pop_back();
    if (node == nullptr || !seen.insert(node).second) continue;
    const auto* leaf = dynamic_cast<const torch::autograd::AccumulateGrad*>(node);
    if (leaf != nullptr && !seen.contains(leaf->variable.unsafeGetTensorImpl())) {
      throw Error("a recomputed block uses a tensor of shape ", leaf->variable.sizes(),
                  " that needs a gradient, but is neither an input nor a parameter of the block");
    }
    for (const auto& edge : node->next_edges()) open.push_back(edge.function.get());
  }
}

// The parameters are inputs of this function, so each gets its gradient once, the ordinary way,
// even where no other input needs one.
struct Recomputed : torch::autograd::Function<Recomputed> {
  static Tensors forward(AutogradContext* context, const c10::intrusive_ptr<Replay>& replay,
                         at::TensorList tensors) {
    const Tensors inputs = tensors.slice(0, replay->inputs).vec();
    context->save_for_backward(inputs);
    context->saved_data["replay"] = c10::IValue::make_capsule(replay);
    context->set_materialize_grads(false);
    return replay->body(inputs);
  }

  static Tensors backward(AutogradContext* context, const Tensors& gradients) {
    refuse_second_derivative("a recomputed block", "remove `recompute` from its model");
    const auto capsule = context->saved_data["replay"].toCapsule();
    const auto& replay = static_cast<const Replay&>(*capsule);
    Tensors inputs = context->get_saved_variables();
    for (at::Tensor& input : inputs) input = input.detach().requires_grad_(input.requires_grad());

    const Snapshot buffers(replay.buffers);
    at::Generator generator = generator_of(replay.device);
    const at::Tensor later_state = generator.get_state();
    generator.set_state(replay.generator_state);
    stage = SecondRun::forward;
    const auto leave = c10::make_scope_exit([] { stage = SecondRun::none; });
    const Tensors outputs = [&] {
      const at::AutoGradMode recording(true);
      const Autocast autocast(replay.device.type(), replay.autocast);
      return replay.body(inputs);
    }();
    generator.set_state(later_state);

    Tensors roots;
    Tensors seeds;
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      if (!outputs[i].requires_grad() || !gradients[i].defined()) continue;
      roots.push_back(outputs[i]);
      seeds.push_back(gradients[i]);
    }
    inputs.insert(inputs.end(), replay.parameters.begin(), replay.parameters.end());
    Tensors wanted;
    std::ranges::copy_if(inputs, std::back_inserter(wanted), &at::Tensor::requires_grad);
    check_leaves(roots, wanted);
    stage = SecondRun::backward;
    const Tensors found = roots.empty()
                              ? Tensors(wanted.size())
                              : torch::autograd::grad(roots, wanted, seeds, false, false, true);
    buffers.restore();

    Tensors result(1);  // None for `replay`.
    auto next = found.begin();
    for (const at::Tensor& input : inputs)
      result.push_back(input.requires_grad() ? *next++ : at::Tensor());
    return result;
  }
};

}  // namespace

SecondRun second_run() { return stage; }

Tensors run_recomputed(BlockBody body, const Tensors& inputs,
                       const std::vector<Parameter*>& parameters, const Pieces& buffers,
                       at::Device device) {
  Tensors tensors = inputs;
  for (const Parameter* parameter : parameters) tensors.push_back(parameter->tensor);
  if (std::ranges::none_of(tensors, &at::Tensor::requires_grad)) return body(inputs);

  const auto replay = c10::make_intrusive<Replay>();
  replay->body = std::move(body);
  replay->inputs = inputs.size();
  replay->parameters = at::TensorList(tensors).slice(inputs.size()).vec();
  replay->buffers = buffers;
  replay->device = device;
  replay->autocast = Autocast::current(device.type());
  replay->generator_state = generator_of(device).get_state();
  return Recomputed::apply(replay, at::TensorList(tensors));
}

}  // namespace trainyard::host
