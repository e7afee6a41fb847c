// How the fused functions hand their gradients to autograd, or straight to the host.
#pragma once

#include <trainyard/parameters.hpp>

namespace trainyard::layers {

/// What a backward function is given. Any of the tensors may be undefined.
struct Pass {
  Tensors saved;
  Tensors gradients;
  std::vector<bool> needs;  // For each input, whether it needs a gradient.

  /// `saved[i]`, for a function that saves its inputs, if that input needs a gradient.
  at::Tensor wanted(std::size_t i) const { return needs[i] ? saved[i] : at::Tensor(); }
};

/// Records one step for autograd. `forward` returns the outputs, and fills the list of what to
/// save. `backward` returns the inputs' gradients, and must hold no tensor itself. Both run without
/// autocast.
Tensors differentiable(const Tensors& inputs, c10::function_ref<Tensors(Tensors& saved)> forward,
                       std::function<Tensors(const Pass&)> backward);

/// Moves whole gradients into their buckets, and returns those that autograd has to take.
Tensors delivered(const Tensors& weights, Tensors gradients);

}  // namespace trainyard::layers
