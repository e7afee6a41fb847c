#include "trainyard/layers/experts.hpp"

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

Experts::Output Experts::forward(const at::Tensor& x) const {
  const std::int64_t k = routing_.top_k;
  const at::Tensor scores = [&] {  // [N, T, experts]. In 16 bits, many would tie.
    const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
    const at::Tensor logits = layers::linear(x.to(at::kFloat), gate_->weight.to(at::kFloat));
    return routing_.sigmoid ? logits.sigmoid() : logits.softmax(2);
  }();
  const auto normalized = [&](const at::Tensor& some) {
    return routing_.sigmoid ? some / (some.sum(2, true) + 1e-20) : some;
  };
  const auto [best, chosen] = scores.topk(k, 2);

  const at::Tensor picks = chosen.flatten(1);  // [N, T * k]
  const at::Tensor counts = at::zeros({x.size(0), routing_.experts}, picks.options())
                                .scatter_add_(1, picks, at::ones_like(picks));
  const at::Tensor load = counts.sum(0);
  const at::Tensor balance =
      (counts * normalized(scores).mean(1)).sum(1) *
      (static_cast<double>(routing_.experts) / static_cast<double>(picks.size(1)));

  // Sorted by expert, each one's tokens lie together.
  const at::Tensor order = picks.flatten().argsort(/*stable=*/true);
  const RowMap routes{order.div(k, "floor").unsqueeze(1), order.argsort().view({-1, k})};
  const at::Tensor sizes = load.cpu();
  const Tensors inputs =
      move_rows(x.flatten(0, 1), routes)
          .split_with_sizes({sizes.const_data_ptr<std::int64_t>(), experts_.size()});
  Tensors outputs;
  for (std::size_t i = 0; i < experts_.size(); ++i) {
    if (inputs[i].size(0) > 0) outputs.push_back(experts_[i]->forward(inputs[i]));
  }
  if (outputs.empty()) return {at::zeros_like(x), balance, load};
  const at::Tensor weights = (normalized(best) * routing_.scaling).flatten().index_select(0, order);
  const at::Tensor weighted = at::cat(outputs) * weights.unsqueeze(1);
  return {move_rows(weighted, routes.inverse()).view(x.sizes()), balance, load};
}

}  // namespace trainyard::layers
