#include "cpu_attention.hpp"
#include "gpu_attention.hpp"
#include "gpu_functions.hpp"
#include "kernel_calls.hpp"
#include "trainyard/layers/fused.hpp"

namespace trainyard::layers {
namespace {

using I = std::int64_t;

bool has_window(const at::Tensor& keys, const Visibility& visibility) {
  return visibility.window > 0 && visibility.window < keys.size(1);
}

// bool [N or 1, 1, T, S]: all that the visibility says.
at::Tensor mask_for(const at::Tensor& queries, const at::Tensor& keys, const Visibility& how) {
  const I earlier = keys.size(1) - queries.size(1);
  at::Tensor sees = keys.new_ones({1, 1, queries.size(1), keys.size(1)}, at::kBool);
  if (how.causal && !how.mask.defined()) sees = sees.tril(earlier);
  if (how.window > 0) sees = sees.triu(earlier - how.window + 1);
  return how.mask.defined() ? sees & how.mask : sees;
}

at::Tensor attend_in_window(const at::Tensor& queries, const at::Tensor& keys,
                            const at::Tensor& values, const Visibility& how) {
  const I rows = queries.size(0), length = queries.size(1);
  if (queries.is_cuda() && !how.mask.defined() && length == keys.size(1)) {
    const auto in_line = [](const at::Tensor& x) { return x.flatten(0, 1).unsqueeze(0); };
    const at::Tensor starts =
        at::arange(0, rows * length + 1, length, queries.options().dtype(at::kInt));
    const at::Tensor flashed =
        flash_attend(in_line(queries), in_line(keys), in_line(values), {starts, length}, how);
    if (flashed.defined()) return flashed.view({rows, length, -1});
  }
  return attend(queries, keys, values, {mask_for(queries, keys, how), false, how.dropout});
}

at::Tensor attend_with_cap(const at::Tensor& queries, const at::Tensor& keys,
                           const at::Tensor& values, const Visibility& how) {
  const auto by_head = [&](const at::Tensor& x) {  // [N, heads, tokens, width]
    const I group = queries.size(2) / x.size(2);
    return x.transpose(1, 2).unsqueeze(2).expand({-1, -1, group, -1, -1}).flatten(1, 2);
  };
  const at::Tensor scores = by_head(queries).matmul(by_head(keys).mT()).to(at::kFloat);
  const at::Tensor odds = ((scores / (how.cap * std::sqrt(keys.size(3)))).tanh() * how.cap)
                              .masked_fill(~mask_for(queries, keys, how), -INFINITY)
                              .softmax(3);
  return at::dropout(odds, how.dropout, true)
      .to(values.dtype())
      .matmul(by_head(values))
      .transpose(1, 2)
      .flatten(2);
}

}  // namespace

at::Tensor attend(const at::Tensor& queries, const at::Tensor& keys, const at::Tensor& values,
                  const Visibility& visibility) {
  if (const Tensors parts{queries, keys, values}; on_cpu::can_attend(parts, visibility)) {
    if (queries.size(1) > 1 || visibility.causal || visibility.window > 0)
      return on_cpu::attend(parts, queries.size(2), visibility);
    // While text is generated, the heads that share keys can pass as several queries of one.
    const at::Tensor grouped = queries.squeeze(1).unflatten(1, {keys.size(2), -1}).transpose(1, 2);
    return on_cpu::attend({grouped, keys, values}, keys.size(2), visibility)
        .unflatten(2, {keys.size(2), -1})
        .transpose(1, 2)
        .reshape({queries.size(0), 1, -1});
  }
  if (visibility.cap > 0) return attend_with_cap(queries, keys, values, visibility);
  if (has_window(keys, visibility)) return attend_in_window(queries, keys, values, visibility);
  return attend_with_aten(queries, keys, values, visibility);
}

at::Tensor attend_texts(const at::Tensor& queries, const at::Tensor& keys, const at::Tensor& values,
                        at::IntArrayRef lengths, const Visibility& visibility) {
  std::vector<I> sizes = lengths.vec();
  std::erase(sizes, 0);
  if (sizes.size() < 2) return attend(queries, keys, values, visibility);
  if (std::reduce(sizes.begin(), sizes.end()) == queries.size(1) && !visibility.mask.defined() &&
      queries.size(0) == 1 && queries.size(1) == keys.size(1) &&
      on_cpu::can_attend({queries, keys, values}, visibility))
    return on_cpu::attend({queries, keys, values}, queries.size(2), visibility, sizes);
  const Tensors q = queries.split_with_sizes(sizes, 1), k = keys.split_with_sizes(sizes, 1),
                v = values.split_with_sizes(sizes, 1);
  Tensors texts;
  for (std::size_t i = 0; i < sizes.size(); ++i)
    texts.push_back(attend(q[i], k[i], v[i], visibility));
  return at::cat(texts, 1);
}

at::Tensor attend_joined(const at::Tensor& joined, std::int64_t heads,
                         const Visibility& visibility) {
  const I key_heads = (joined.size(2) - heads) / 2;
  const Tensors parts = gpu::takes(joined)
                            ? on_gpu::split_heads(joined, {heads, key_heads, key_heads}, {}, true)
                            : on_cpu::split_heads(joined, heads);
  return on_cpu::can_attend(parts, visibility) ? on_cpu::attend({joined}, heads, visibility)
                                               : attend(parts[0], parts[1], parts[2], visibility);
}

}  // namespace trainyard::layers
