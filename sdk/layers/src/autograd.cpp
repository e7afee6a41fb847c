#include "autograd.hpp"

#include "cpu_products.hpp"
#include "kernel_calls.hpp"
#include "trainyard/layers/products.hpp"

namespace trainyard::layers {
namespace {

struct Step : torch::CustomClassHolder {
  std::function<Tensors(const Pass&)> backward;
  std::vector<bool> has_input;
  std::vector<bool> has_output;
  bool in_bf16 = on_cpu::in_bf16();
};

Tensors defined_among(const Tensors& tensors, std::vector<bool>& marks) {
  Tensors defined;
  for (const at::Tensor& tensor : tensors) {
    marks.push_back(tensor.defined());
    if (tensor.defined()) defined.push_back(tensor);
  }
  return defined;
}

Tensors with_gaps(const Tensors& defined, const std::vector<bool>& marks) {
  Tensors all;
  auto next = defined.begin();
  for (const bool is_defined : marks) all.push_back(is_defined ? *next++ : at::Tensor());
  return all;
}

struct Function : torch::autograd::Function<Function> {
  static Tensors forward(AutogradContext* context, at::TensorList inputs,
                         const c10::intrusive_ptr<Step>& step,
                         c10::function_ref<Tensors(Tensors&)> body) {
    Tensors saved;
    Tensors outputs = defined_among(body(saved), step->has_output);
    for (at::Tensor& output : outputs) {
      // Autograd would let nobody write into a view.
      if (output.is_view() && std::ranges::none_of(inputs, [&](const at::Tensor& input) {
            return input.is_same(output);
          }))
        output = output.variable_data();
    }
    context->save_for_backward(saved);
    context->saved_data["step"] = c10::IValue::make_capsule(step);
    context->set_materialize_grads(false);
    return outputs;
  }

  static Tensors backward(AutogradContext* context, const Tensors& gradients) {
    refuse_second_derivative();
    const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
    const auto capsule = context->saved_data["step"].toCapsule();
    const auto& step = static_cast<const Step&>(*capsule);
    const Bf16Products products(step.in_bf16);
    Pass pass{context->get_saved_variables(), with_gaps(gradients, step.has_output)};
    std::size_t edge = 0;
    for (const bool is_there : step.has_input)
      pass.needs.push_back(is_there && context->needs_input_grad(edge++));
    Tensors all =
        std::ranges::any_of(gradients, &at::Tensor::defined) ? step.backward(pass) : Tensors();
    all.resize(pass.needs.size());
    Tensors result;
    for (std::size_t i = 0; i < all.size(); ++i) {
      if (step.has_input[i]) result.push_back(pass.needs[i] ? all[i] : at::Tensor());
    }
    result.resize(result.size() + 2);  // None for `step` and `body`.
    return result;
  }
};

}  // namespace

Tensors differentiable(const Tensors& inputs, c10::function_ref<Tensors(Tensors& saved)> forward,
                       std::function<Tensors(const Pass&)> backward) {
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  if (Tensors unused; !at::GradMode::is_enabled()) return forward(unused);
  const auto step = c10::make_intrusive<Step>();
  step->backward = std::move(backward);
  const Tensors defined = defined_among(inputs, step->has_input);
  const Tensors outputs = Function::apply(at::TensorList(defined), step, forward);
  return with_gaps(outputs, step->has_output);
}

Tensors delivered(const Tensors& weights, Tensors gradients) {
  std::array<Tensors, 2> places, values;  // To copy, and to add.
  for (std::size_t i = 0; i < weights.size(); ++i) {
    const auto place = gradients[i].defined() ? claim_gradient({weights[i]}) : std::nullopt;
    if (!place) continue;
    places[place->adds ? 1 : 0].push_back(place->tensor);
    values[place->adds ? 1 : 0].push_back(std::exchange(gradients[i], {}));
  }
  if (!places[0].empty()) at::_foreach_copy_(places[0], values[0]);
  if (!places[1].empty()) at::_foreach_add_(places[1], values[1]);
  return gradients;
}

}  // namespace trainyard::layers
