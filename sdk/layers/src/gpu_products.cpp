// Products that read the weights' copies in 16 bits, and write their gradients into the buckets.
#include <ATen/ATen.h>
#include <ATen/autocast_mode.h>

#include "gpu_functions.hpp"
#include "trainyard/layers/products.hpp"

namespace trainyard::layers::on_gpu {
namespace {

bool all_of(const std::vector<bool>& needs, std::size_t first, std::size_t count) {
  for (std::size_t i = first; i < first + count; ++i) {
    if (!needs[i]) return false;
  }
  return count > 0;
}

bool multiplies_into_place(const Tensors& weights, const at::Tensor& x, const at::Tensor& dy) {
  const auto place = claim_gradient(weights);
  if (!place) return false;
  if (at::Tensor out = place->tensor; place->adds) {
    add_product(out, dy.t(), x);
  } else if (out.dtype() == x.dtype()) {
    at::mm_out(out, dy.t(), x);
  } else if (out.scalar_type() == at::kFloat) {
    at::mm_out(out, dy.t(), x, at::kFloat);
  } else {
    out.copy_(dy.t().mm(x));
  }
  return true;
}

}  // namespace

at::ScalarType product_type(const at::Tensor& x) {
  return at::autocast::is_autocast_enabled(at::kCUDA) ? at::autocast::get_autocast_dtype(at::kCUDA)
                                                      : x.scalar_type();
}

at::Tensor Sums::add(const at::Tensor& parts, const at::Tensor& input) {
  if (!parts.defined()) return {};
  const auto place = input.is_contiguous() ? claim_gradient({input}) : std::nullopt;
  sums_.push_back(
      {parts, place ? place->tensor : input.new_empty(input.sizes()), place && place->adds});
  return place ? at::Tensor() : sums_.back().total;
}

Tensors parameter_gradients(at::TensorList weights, at::TensorList biases,
                            const std::vector<bool>& needs, const at::Tensor& x,
                            const at::Tensor& dy) {
  const std::size_t count = weights.size();
  Tensors result(count + biases.size());
  const bool has_weights = all_of(needs, 0, count) && multiplies_into_place(weights.vec(), x, dy);
  const bool sums =
      std::find(needs.begin() + std::ssize(weights), needs.end(), true) != needs.end();
  const at::Tensor parts = sums ? gpu::sum_rows(dy) : at::Tensor();
  const auto place =
      all_of(needs, count, biases.size()) ? claim_gradient(biases.vec()) : std::nullopt;
  if (place) gpu::add_up({{parts, place->tensor, place->adds}});

  Sums rest;
  for (std::int64_t first = 0, i = 0; i < std::ssize(weights); first += weights[i++].size(0)) {
    const at::Tensor own = dy.narrow(1, first, weights[i].size(0));
    if (!has_weights && needs[i] && !multiplies_into_place({weights[i]}, x, own))
      result[i] = weights[i].itemsize() == 4 ? wide_product(own.t(), x) : own.t().mm(x);
    if (!place && !biases.empty() && needs[count + i])
      result[count + i] = rest.add(parts.narrow(2, first, own.size(1)), biases[i]);
  }
  rest.finish();
  return result;
}

bool can_multiply(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias) {
  return gpu::takes({x, weight, bias}) && x.dim() > 0 && weight.dim() == 2 &&
         x.size(-1) == weight.size(1) && product_type(x) == product_type(weight) &&
         (!bias.defined() || bias.sizes() == weight.sizes().slice(0, 1));
}

at::Tensor linear(const at::Tensor& x, const Tensors& weights, const Tensors& biases) {
  const at::ScalarType type = product_type(x);
  Tensors inputs{x.to(type).reshape({-1, x.size(-1)})};
  inputs.insert(inputs.end(), weights.begin(), weights.end());
  inputs.insert(inputs.end(), biases.begin(), biases.end());
  const auto forward = [&](Tensors& saved) -> Tensors {
    saved = inputs;
    if (std::ranges::none_of(weights, &at::Tensor::requires_grad)) saved[0].reset();
    const at::Tensor right = working_copy(weights, type).t();
    return {biases.empty() ? inputs[0].mm(right)
                           : at::addmm(working_copy(biases, type), inputs[0], right)};
  };
  const auto backward = [type, count = weights.size()](const Pass& pass) {
    const at::TensorList all(pass.saved), kept = all.slice(1, count);
    const at::Tensor dy = pass.gradients[0].contiguous();
    Tensors result = parameter_gradients(kept, all.slice(1 + count),
                                         {pass.needs.begin() + 1, pass.needs.end()}, all[0], dy);
    result.insert(result.begin(),
                  pass.needs[0] ? dy.mm(working_copy(kept.vec(), type)) : at::Tensor());
    return result;
  };
  at::DimVector shape(x.sizes());
  shape.back() = -1;
  return at::_unsafe_view(differentiable(inputs, forward, backward)[0], shape);
}

at::Tensor low_precision(const at::Tensor& weight) {
  const at::ScalarType type = product_type(weight);
  if (type == weight.scalar_type()) return weight;
  const auto forward = [&](Tensors& saved) -> Tensors {
    saved = {weight};
    return {working_copy({weight}, type)};
  };
  return differentiable({weight}, forward,
                        [](const Pass& pass) { return delivered(pass.saved, pass.gradients); })[0];
}

}  // namespace trainyard::layers::on_gpu
