#include "trainyard/layers/attention.hpp"

#include <trainyard/error.hpp>

#include "gpu_functions.hpp"

namespace trainyard::layers {
namespace {

// From [N, T, heads, head width] to [N, T, heads * value width].
at::Tensor attend_within(at::Tensor queries, at::Tensor keys, at::Tensor values,
                         const Sequence& sequence, double dropout, double cap = 0) {
  const Visibility visibility{sequence.mask, sequence.causal, dropout, sequence.window, cap};
  if (sequence.packing && !sequence.mask.defined() && sequence.cache == nullptr)
    return sequence.packing->attend(queries, keys, values, visibility);
  for (at::Tensor* part : {&queries, &keys, &values}) {
    if (sequence.packing) *part = sequence.packing->unpack(*part);
  }
  if (KeyValues* cache = sequence.cache) {
    keys = cache->keys = cache->keys.defined() ? at::cat({cache->keys, keys}, 1) : keys;
    values = cache->values = cache->values.defined() ? at::cat({cache->values, values}, 1) : values;
  }
  const at::Tensor joined = attend(queries, keys, values, visibility);
  return sequence.packing ? sequence.packing->pack(joined) : joined;
}

}  // namespace

void Mixer::split_along(TensorAxis& /*axis*/) {
  throw Error("this kind of attention cannot be split along run.mesh.tensor");
}

Attention::Attention(const AttentionOptions& options) : options_(options) {
  if (options_.key_heads == 0) options_.key_heads = options.heads;
  if (options_.head_width == 0) options_.head_width = options.width / options.heads;
  const std::int64_t queries = options_.heads * options_.head_width;
  const std::int64_t keys = options_.key_heads * options_.head_width;
  const std::int64_t source = options.source_width > 0 ? options.source_width : options.width;
  const auto matrix = [&](const char* name, std::int64_t inputs, std::int64_t outputs, bool bias) {
    auto linear = add<Linear>(*this, name, inputs, outputs, bias, options.spread);
    if (options.glorot) linear->draw_glorot();
    return linear;
  };
  if (options.joined && options.source_width > 0)
    throw Error("cross-attention cannot have one joined matrix");
  if (options.joined) {
    inputs_ = {matrix("qkv", options.width, queries + 2 * keys, options.bias)};
  } else {
    inputs_ = {matrix("q_proj", options.width, queries, options.bias),
               matrix("k_proj", source, keys, options.bias),
               matrix("v_proj", source, keys, options.bias)};
  }
  output_ = matrix("o_proj", queries, options.width, options.output_bias);
  if (options.norms == AttentionOptions::Norms::none) return;
  const bool by_head = options.norms == AttentionOptions::Norms::each_head;
  for (const auto& [name, width] : {std::pair("q_norm", queries), {"k_norm", keys}}) {
    norms_.push_back(add<Norm>(*this, name, by_head ? options_.head_width : width, options.norm,
                               options.norm_offset));
  }
}

void Attention::split_along(TensorAxis& axis) {
  axis_ = &axis;
  const std::int64_t queries = options_.heads * options_.head_width;
  const std::int64_t keys = options_.key_heads * options_.head_width;
  need_divisible("heads", options_.key_heads, axis.size());
  for (const auto& input : inputs_)
    options_.joined ? input->split_outputs(axis, {queries, keys, keys})
                    : input->split_outputs(axis);
  for (const auto& norm : norms_) {
    for (const at::Tensor& parameter : norm->parameters()) axis.sum_gradient(parameter);
  }
  output_->split_inputs(axis);
  options_.heads /= axis.size();
  options_.key_heads /= axis.size();
}

at::Tensor Attention::normalized(const Norm& norm, const at::Tensor& heads) const {
  const bool by_head = options_.norms == AttentionOptions::Norms::each_head;
  const at::Tensor rows =
      by_head ? heads : enter_split(axis_, gather_split(axis_, heads.flatten(2)));
  const at::Tensor all = norm.after({rows}, /*for_product=*/true).y.to(rows.dtype());
  if (by_head || axis_ == nullptr) return all.view(heads.sizes());
  return all.chunk(axis_->size(), 2)[axis_->rank()].contiguous().view(heads.sizes());
}

Tensors Attention::project(const at::Tensor& x, const Sequence& sequence) const {
  const auto by_head = [&](const at::Tensor& all) {
    return all.unflatten(2, {-1, options_.head_width});
  };
  const std::array heads{options_.heads, options_.key_heads, options_.key_heads};
  const std::optional<Rotary>& rotary = sequence.rotary;
  const int turned = !rotary ? 0 : options_.rotary_values ? 3 : 2;
  const bool crosses = options_.source_width > 0;
  const at::Tensor joined = options_.joined ? inputs_[0]->forward(x)
                            : crosses       ? at::Tensor()
                                            : Linear::together(inputs_, x);
  Tensors parts;
  if (!joined.defined()) {
    if (crosses) parts.push_back(by_head(inputs_[0]->forward(x)));
    for (const at::Tensor& part : crosses ? Linear::each({inputs_[1], inputs_[2]}, sequence.source)
                                          : Linear::each(inputs_, x))
      parts.push_back(by_head(part));
  } else if (norms_.empty() && !rotary && gpu::takes(joined)) {
    return on_gpu::split_heads(by_head(joined), heads, {}, /*in_place=*/true);
  } else if (norms_.empty() && rotary &&
             on_gpu::can_rotate(by_head(joined), rotary->cos_, rotary->sin_)) {
    return on_gpu::split_heads(
        by_head(joined), heads,
        {{}, {}, turned, rotary->cos_, rotary->sin_, rotary->pairs_ == Rotary::Pairs::adjacent},
        /*in_place=*/true);
  } else {
    parts = by_head(joined).split_with_sizes(heads, 2);
  }
  for (std::size_t i = 0; i < norms_.size(); ++i) parts[i] = normalized(*norms_[i], parts[i]);
  for (int i = 0; i < turned; ++i) parts[i] = rotary->apply(parts[i]);
  return parts;
}

at::Tensor Attention::forward(const at::Tensor& x, const Sequence& sequence) const {
  return leave_split(axis_, term(enter_split(axis_, x), sequence));
}

at::Tensor Attention::term(const at::Tensor& x, const Sequence& sequence) const {
  const double dropout = is_training() ? options_.dropout : 0;
  if (options_.source_width > 0) {
    if (!sequence.source.defined()) throw Error("cross-attention needs the sequence's source");
  } else if (options_.joined && !sequence.rotary && !sequence.packing &&
             sequence.cache == nullptr && norms_.empty() && !options_.score_scale) {
    return output_->forward(attend_joined(
        inputs_[0]->forward(x).unflatten(2, {-1, options_.head_width}), options_.heads,
        {sequence.mask, sequence.causal, dropout, sequence.window, options_.score_cap}));
  }
  // The positions, mask and cache of a sequence are those of x, and say nothing of its source.
  const Sequence across{.source = options_.source_width > 0 ? enter_split(axis_, sequence.source)
                                                            : at::Tensor()};
  const Sequence& own = options_.source_width > 0 ? across : sequence;
  Tensors parts = project(x, own);
  if (const double gain = options_.score_scale.value_or(0) * std::sqrt(options_.head_width);
      options_.score_scale && std::abs(gain - 1) > 1e-9)
    parts[0] = parts[0] * gain;
  return output_->forward(
      attend_within(parts[0], parts[1], parts[2], own, dropout, options_.score_cap));
}

LatentAttention::LatentAttention(const AttentionOptions& options, const LatentOptions& latent)
    : options_(options), latent_(latent) {
  const auto linear = [&](const char* name, std::int64_t inputs, std::int64_t outputs, bool bias) {
    return register_module(name, std::make_shared<Linear>(inputs, outputs, bias, options.spread));
  };
  const auto norm = [&](const char* name, std::int64_t width) {
    return register_module(name, std::make_shared<Norm>(width, NormOptions{.rms = true}));
  };
  const std::int64_t queries = options.heads * (latent.plain_width + latent.rotary_width);
  if (latent.query_rank > 0) {
    query_down_ = linear("q_a_proj", options.width, latent.query_rank, options.bias);
    query_norm_ = norm("q_a_layernorm", latent.query_rank);
    query_up_ = linear("q_b_proj", latent.query_rank, queries, false);
  } else {
    query_up_ = linear("q_proj", options.width, queries, false);
  }
  key_value_down_ = linear("kv_a_proj_with_mqa", options.width,
                           latent.key_value_rank + latent.rotary_width, options.bias);
  key_value_norm_ = norm("kv_a_layernorm", latent.key_value_rank);
  key_value_up_ = linear("kv_b_proj", latent.key_value_rank,
                         options.heads * (latent.plain_width + latent.value_width), false);
  output_ =
      linear("o_proj", options.heads * latent.value_width, options.width, options.output_bias);
}

// What the heads share is small, and every rank computes it.
void LatentAttention::split_along(TensorAxis& axis) {
  axis_ = &axis;
  need_divisible("heads", options_.heads, axis.size());
  query_up_->split_outputs(axis);
  key_value_up_->split_outputs(axis);
  output_->split_inputs(axis);
  options_.heads /= axis.size();
}

at::Tensor LatentAttention::forward(const at::Tensor& x, const Sequence& sequence) const {
  if (!sequence.rotary) throw Error("latent attention needs rotary positions");
  const auto by_head = [&](const at::Tensor& all, std::int64_t second) {
    return all.unflatten(2, {options_.heads, -1})
        .split_with_sizes({latent_.plain_width, second}, 3);
  };
  const Tensors query =
      by_head(query_up_->forward(enter_split(
                  axis_, query_down_ ? query_norm_->forward(query_down_->forward(x)) : x)),
              latent_.rotary_width);
  const Tensors latent = key_value_down_->forward(x).split_with_sizes(
      {latent_.key_value_rank, latent_.rotary_width}, 2);
  const Tensors key_value =
      by_head(key_value_up_->forward(enter_split(axis_, key_value_norm_->forward(latent[0]))),
              latent_.value_width);
  // All heads share the part of the key that carries the position.
  const at::Tensor placed = sequence.rotary->apply(enter_split(axis_, latent[1]).unsqueeze(2))
                                .expand({-1, -1, options_.heads, -1});
  return leave_split(axis_, output_->forward(attend_within(
                                at::cat({query[0], sequence.rotary->apply(query[1])}, 3),
                                at::cat({key_value[0], placed}, 3), key_value[1], sequence,
                                is_training() ? options_.dropout : 0)));
}

}  // namespace trainyard::layers
