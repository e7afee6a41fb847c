#include "trainyard/layers/transformer.hpp"

#include <trainyard/kernels.hpp>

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
  Tensors out = advance({x}, sequence);
  if (out.size() == (experts_ ? 3 : 1)) return out;
  out[1] = out[0] + out[1];
  out.erase(out.begin());
  return out;
}

Tensors TransformerLayer::advance(const Tensors& stream, const Sequence& sequence) const {
  // Another library's mixer may need its input in float32, and so does the experts' router.
  const bool only_multiplies =
      mixer_->as<Attention>() != nullptr || mixer_->as<LatentAttention>() != nullptr;
  const SumAndNorm first = norm1_->after(residual_of(stream), only_multiplies);
  const auto [mixed, normed] =
      norm2_->after({first.sum, dropped(mixer_->forward(first.y, sequence))}, !experts_);
  const Experts::Output routed = experts_ ? experts_->forward(normed) : Experts::Output();
  const at::Tensor branch = dropped(!experts_ ? mlp_->forward(normed)
                                    : mlp_    ? mlp_->forward(normed) + routed.y
                                              : routed.y);
  Tensors out = gpu::takes({mixed, branch}) ? Tensors{mixed, branch} : Tensors{mixed + branch};
  if (experts_) out.insert(out.end(), {routed.balance, routed.load});
  return out;
}

PendingSum TransformerLayer::residual_of(const Tensors& stream) {
  return {stream.at(0), stream.size() > 1 ? stream[1] : at::Tensor()};
}

}  // namespace trainyard::layers
