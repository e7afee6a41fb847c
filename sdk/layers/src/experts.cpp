#include "trainyard/layers/experts.hpp"

#include <trainyard/device.hpp>

#include "gpu_experts.hpp"
#include "trainyard/layers/products.hpp"
#include "trainyard/layers/rows.hpp"

namespace trainyard::layers {

Experts::Experts(const MlpOptions& expert, const RoutingOptions& routing)
    : routing_(routing),
      gate_(register_module(
          "gate", std::make_shared<Linear>(expert.width, routing.experts, false, expert.spread))) {
  const auto list = register_module("experts", std::make_shared<torch::nn::Module>());
  for (std::int64_t i = 0; i < routing.experts; ++i)
    experts_.push_back(list->register_module(std::to_string(i), std::make_shared<Mlp>(expert)));
}

void Experts::split_along(TensorAxis& axis) {
  axis_ = &axis;
  for (const auto& expert : experts_) expert->split_along(axis);
}

Experts::Output Experts::forward(const at::Tensor& x) const {
  const std::int64_t k = routing_.top_k;
  const at::Tensor scores = [&] {  // [N, T, experts]. In 16 bits, many would tie.
    const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
    const at::Tensor logits = layers::linear(x.to(at::kFloat), gate_->weight.to(at::kFloat));
    return routing_.sigmoid ? logits.sigmoid() : logits.softmax(2);
  }();
  const auto normalized = [&](const at::Tensor& some) {
    return routing_.sigmoid || routing_.renormalize ? some / (some.sum(2, true) + 1e-20) : some;
  };
  auto [best, chosen] = scores.topk(k, 2);
  if (axis_ != nullptr) {  // On GPUs the ranks may round differently, so the first one chooses.
    chosen = leave_split(axis_, axis_->rank() == 0 ? chosen : at::zeros_like(chosen));
    best = scores.gather(2, chosen);
  }

  const at::Tensor picks = chosen.flatten(1);  // [N, T * k]
  const at::Tensor counts = at::zeros({x.size(0), routing_.experts}, picks.options())
                                .scatter_add_(1, picks, at::ones_like(picks));
  const at::Tensor load = counts.sum(0);
  const at::Tensor balance =
      routing_.by_token
          ? at::stack({scores, at::zeros_like(scores).scatter_(2, chosen, 1)}, 2)
          : (counts * normalized(scores).mean(1)).sum(1) *
                (static_cast<double>(routing_.experts) / static_cast<double>(picks.size(1)));

  const bool in_tiles = gpu::takes(x) && std::ranges::none_of(experts_, [](const auto& expert) {
                          return !expert->fc1_->is_plain() || !expert->fc2_->is_plain() ||
                                 (expert->gate_ && !expert->gate_->is_plain());
                        });
  const at::Tensor y =
      std::invoke(in_tiles ? &Experts::mix_in_tiles : &Experts::mix_one_by_one, this,
                  enter_split(axis_, x).flatten(0, 1), chosen.flatten(0, 1),
                  enter_split(axis_, normalized(best) * routing_.scaling).flatten(0, 1), load);
  return {leave_split(axis_, y.view(x.sizes())), balance, load};
}

// Sorted by expert, each one's tokens lie together.
at::Tensor Experts::mix_one_by_one(const at::Tensor& x, const at::Tensor& picks,
                                   const at::Tensor& weights, const at::Tensor& load) const {
  const std::int64_t k = routing_.top_k;
  const at::Tensor order = picks.flatten().argsort(/*stable=*/true);
  const RowMap routes{order.div(k, "floor").unsqueeze(1), order.argsort().view({-1, k})};
  const at::Tensor sizes = on_host(load);
  const Tensors inputs = move_rows(x, routes).split_with_sizes(
      {sizes.const_data_ptr<std::int64_t>(), experts_.size()});
  Tensors outputs;
  for (std::size_t i = 0; i < experts_.size(); ++i) {
    if (inputs[i].size(0) > 0) outputs.push_back(experts_[i]->term(inputs[i]));
  }
  if (outputs.empty()) return at::zeros_like(x);
  const at::Tensor sorted = weights.flatten().index_select(0, order);
  return move_rows(at::cat(outputs) * sorted.unsqueeze(1), routes.inverse());
}

at::Tensor Experts::mix_in_tiles(const at::Tensor& x, const at::Tensor& picks,
                                 const at::Tensor& weights, const at::Tensor& load) const {
  const Mlp& first = *experts_.front();
  const at::ScalarType type = on_gpu::product_type(x);
  const on_gpu::Tiles tiles(picks, routing_.experts, type, first.fc1_->weight.sizes());
  const auto through = [&](std::initializer_list<std::shared_ptr<Linear> Mlp::*> layers,
                           const at::Tensor& rows) {
    Tensors matrices, biases;
    for (const auto& expert : experts_) {
      for (const auto layer : layers) {
        const Linear& own = *((*expert).*layer);
        matrices.push_back(own.weight);
        if (own.bias.defined()) biases.push_back(own.added_bias());
      }
    }
    return tiles.linear(rows, matrices, biases);
  };
  const RowMap routes = tiles.from_tokens();
  const at::Tensor rows = on_gpu::move_rows(x, routes, type);
  const at::Tensor outputs = through(
      {&Mlp::fc2_},
      first.gate_ ? on_gpu::activate({first.activation_, through({&Mlp::gate_, &Mlp::fc1_}, rows)},
                                     /*is_joined=*/true, {}, {})
                  : activate({first.activation_, through({&Mlp::fc1_}, rows)}));
  if (outputs.requires_grad()) {
    Tensors all;
    for (const auto& expert : experts_)
      std::ranges::copy(expert->parameters(), std::back_inserter(all));
    outputs.register_hook([all, load](const at::Tensor& /*gradient*/) {
      count_uses(all, load.unsqueeze(1).expand({-1, std::ssize(all) / load.numel()}).flatten());
    });
  }
  return move_rows(outputs * move_rows(weights.reshape({-1, 1}), tiles.from_picks()),
                   routes.inverse());
}

}  // namespace trainyard::layers
