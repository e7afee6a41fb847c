#include "trainyard/layers/transformer.hpp"

namespace trainyard::layers {

TransformerLayer::TransformerLayer(std::shared_ptr<Mixer> mixer,
                                   const TransformerLayerOptions& options)
    : options_(options),
      norm1_(register_module("norm1", std::make_shared<Norm>(options.mlp.width, options.norm))),
      mixer_(register_module("attn", std::move(mixer))),
      norm2_(register_module("norm2", std::make_shared<Norm>(options.mlp.width, options.norm))) {
  if (options.mlp.hidden > 0) mlp_ = register_module("mlp", std::make_shared<Mlp>(options.mlp));
  if (options.routing.experts == 0) return;
  MlpOptions expert = options.mlp;
  expert.hidden = options.expert_hidden;
  experts_ = register_module("moe", std::make_shared<Experts>(expert, options.routing));
}

at::Tensor TransformerLayer::dropped(const at::Tensor& branch) const {
  at::Tensor kept = at::dropout(branch, options_.dropout, is_training());
  if (!is_training() || options_.drop_path == 0) return kept;
  return kept * at::dropout(branch.new_ones({branch.size(0), 1, 1}), options_.drop_path, true);
}

Tensors TransformerLayer::forward(const at::Tensor& x, const Sequence& sequence) const {
  const at::Tensor mixed = x + dropped(mixer_->forward(norm1_->forward(x), sequence));
  const at::Tensor normed = norm2_->forward(mixed);
  if (!experts_) return {mixed + dropped(mlp_->forward(normed))};
  const Experts::Output routed = experts_->forward(normed);
  return {mixed + dropped(mlp_ ? mlp_->forward(normed) + routed.y : routed.y), routed.balance,
          routed.load};
}

}  // namespace trainyard::layers
