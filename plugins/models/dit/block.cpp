#include "block.hpp"

namespace trainyard::dit {
namespace {

// With elu + 1 as the kernel's features. Each part is [N, T, heads, head width].
at::Tensor attend_linearly(const Tensors& parts) {
  const at::Tensor queries = at::elu(parts[0].transpose(1, 2)) + 1;
  const at::Tensor keys = at::elu(parts[1].transpose(1, 2)) + 1;
  const at::Tensor total = queries.matmul(keys.sum(2).unsqueeze(3)) + 1e-6;
  return (queries.matmul(keys.mT().matmul(parts[2].transpose(1, 2))) / total)
      .transpose(1, 2)
      .flatten(2);
}

}  // namespace

std::shared_ptr<layers::Linear> add_glorot(torch::nn::Module& parent, const std::string& name,
                                           std::int64_t inputs, std::int64_t outputs) {
  auto linear = layers::add<layers::Linear>(parent, name, inputs, outputs, true, 0);
  const double bound = std::sqrt(6 / static_cast<double>(inputs + outputs));
  linear->weight.detach().uniform_(-bound, bound);
  return linear;
}

layers::SumAndNorm modulated(const layers::PendingSum& in, const at::Tensor& shift,
                             const at::Tensor& scale, bool for_product) {
  return layers::add_norm(in, scale, shift, {{.eps = 1e-6}, /*offset=*/1, for_product});
}

DitBlock::DitBlock(const Options& o)
    : options_(o),
      modulation_(
          layers::add<layers::Linear>(*this, "adaLN_modulation.1", o.width, 6 * o.width, true, 0)),
      qkv_(add_glorot(*this, "attn.qkv", o.width, 3 * o.width)),
      proj_(add_glorot(*this, "attn.proj", o.width, o.width)),
      fc1_(add_glorot(*this, "mlp.fc1", o.width, o.mlp_width.value_or(4 * o.width))),
      fc2_(add_glorot(*this, "mlp.fc2", fc1_->weight.size(0), o.width)) {
  if (!o.mixer.starts_with("ttt")) return;
  forwards_ = layers::add<Ttt>(*this, "attn.forwards", o, o.mixer == "ttt_mlp");
  backwards_ = layers::add<Ttt>(*this, "attn.backwards", o, o.mixer == "ttt_mlp");
  norm_ = layers::add<layers::Norm>(*this, "attn.norm", o.width, layers::NormOptions{});
}

Tensors DitBlock::exact_parameters() const {
  if (!forwards_) return {};
  Tensors both = forwards_->parameters();
  std::ranges::copy(backwards_->parameters(), std::back_inserter(both));
  return both;
}

Tensors DitBlock::mix(const at::Tensor& x) const {
  const at::Tensor joined = qkv_->forward(x).unflatten(2, {3 * options_.heads, -1});
  if (options_.mixer == "softmax") return {layers::attend_joined(joined, options_.heads, {})};
  if (options_.mixer == "linear") return {attend_linearly(joined.chunk(3, 2))};
  const Tensors there = forwards_->forward(x, joined.chunk(3, 2), options_.statistics);
  const Tensors back =
      backwards_->forward(x.flip(1), joined.flip(1).chunk(3, 2), options_.statistics);
  Tensors result{norm_->forward(there[0] * back[0].flip(1))};
  if (options_.statistics) result.push_back((there[1] + back[1]) / 2);
  return result;
}

Tensors DitBlock::forward(const at::Tensor& x, const at::Tensor& condition) const {
  const Tensors by = modulation_->forward(condition).chunk(6, 1);  // Shift, scale and gate, twice.
  const layers::SumAndNorm first = modulated({x}, by[0], by[1], /*for_product=*/!forwards_);
  Tensors result = mix(first.y);
  const auto [mixed, normed] =
      modulated({first.sum, proj_->forward(result[0]), by[2]}, by[3], by[4]);
  result[0] = layers::add_gated(mixed, by[5], fc2_->after("gelu_tanh", *fc1_, normed));
  return result;
}

}  // namespace trainyard::dit
