#include <numeric>

#include "attention_kernels.hpp"
#include "gpu_attention.hpp"
#include "gpu_functions.hpp"
#include "kernel_calls.hpp"
#include "trainyard/layers/fused.hpp"

namespace trainyard::layers {
namespace {

using I = std::int64_t;

// Beyond this a head's keys leave the cache, and ATen's blocked kernel is the better one.
constexpr I kMostKeys = 1024;

Tensors split_heads(const at::Tensor& joined, I heads) {
  const I key_heads = (joined.size(2) - heads) / 2;
  return joined.split_with_sizes({heads, key_heads, key_heads}, 2);
}

// A row, or one of the texts that share a row.
struct Text {
  I sample;
  I first;
};

kernels::Tokens tokens_of(const at::Tensor& tensor, Text text, I head) {
  return {data(tensor, text.sample * tensor.stride(0) + text.first * tensor.stride(1) +
                           head * tensor.stride(2)),
          tensor.stride(1)};
}

// Calls `visit(its numbers, text, head, key head)`; heads that share keys, in turn on one thread.
// With `lengths`, a single row holds several texts. They are uneven, so threads take them as they
// come free.
template <class Visit>
void for_each_head(const Tensors& parts, const at::Tensor& mask, bool causal,
                   at::IntArrayRef lengths, const Visit& visit) {
  const at::Tensor &queries = parts[0], &keys = parts[1], &values = parts[2];
  const I key_heads = keys.size(2);
  const I group = queries.size(2) / key_heads;
  const bool has_texts = !lengths.empty();
  std::vector<I> firsts(lengths.size());
  std::exclusive_scan(lengths.begin(), lengths.end(), firsts.begin(), I{0});
  const I tasks = (has_texts ? std::ssize(lengths) : queries.size(0)) * key_heads;
  std::atomic<I> next = 0;
  at::parallel_for(0, tasks, 1, [&](I begin, I end) {
    for (I task = has_texts ? next++ : begin; task < (has_texts ? tasks : end);
         task = has_texts ? next++ : task + 1) {
      const I n = task / key_heads, key_head = task % key_heads;
      const Text text = has_texts ? Text{0, firsts[n]} : Text{n, 0};
      for (I h = key_head * group; h < (key_head + 1) * group; ++h) {
        visit(
            kernels::Head{
                tokens_of(queries, text, h), tokens_of(keys, text, key_head),
                tokens_of(values, text, key_head), has_texts ? lengths[n] : queries.size(1),
                has_texts ? lengths[n] : keys.size(1), keys.size(3), values.size(3), causal,
                mask.defined() ? mask.const_data_ptr<bool>() + n * mask.stride(0) : nullptr,
                mask.defined() ? mask.stride(2) : 0},
            text, h, key_head);
      }
    }
  });
}

// Without keys and values, the first input holds all three.
struct Attend : torch::autograd::Function<Attend> {
  static Tensors parts_of(const Tensors& inputs, I heads) {
    return inputs[1].defined() ? inputs : split_heads(inputs[0], heads);
  }

  static at::Tensor forward(AutogradContext* context, const at::Tensor& first, const Optional& keys,
                            const Optional& values, const Optional& mask, I heads, bool causal,
                            const std::vector<I>& lengths) {
    const Tensors saved{first, keys.value_or(at::Tensor()), values.value_or(at::Tensor()),
                        mask.value_or(at::Tensor())};
    context->save_for_backward(saved);
    context->saved_data["causal"] = causal;
    context->saved_data["lengths"] = lengths;
    const Tensors parts = parts_of(saved, heads);
    at::Tensor out = at::empty({first.size(0), first.size(1), heads, parts[2].size(3)});
    for_each_head(parts, saved[3], causal, lengths, [&](const kernels::Head& head, Text n, I h, I) {
      kernels::attend(head, tokens_of(out, n, h));
    });
    return out;
  }

  static Tensors backward(AutogradContext* context, const Tensors& gradients) {
    refuse_second_derivative();
    const Tensors saved = context->get_saved_variables();
    const at::Tensor dout = gradients[0].contiguous();
    Tensors result(7);
    for (int i = 0; i < 3 && saved[i].defined(); ++i) result[i] = at::empty(saved[i].sizes());
    const Tensors d = parts_of(result, dout.size(2));
    const I group = dout.size(2) / d[1].size(2);
    for_each_head(parts_of(saved, dout.size(2)), saved[3], context->saved_data["causal"].toBool(),
                  context->saved_data["lengths"].toIntVector(),
                  [&](const kernels::Head& head, Text n, I h, I key_head) {
                    kernels::attend_backward(head, tokens_of(dout, n, h), tokens_of(d[0], n, h),
                                             tokens_of(d[1], n, key_head),
                                             tokens_of(d[2], n, key_head), h % group != 0);
                  });
    return result;
  }
};

bool has_window(const at::Tensor& keys, const Visibility& visibility) {
  return visibility.window > 0 && visibility.window < keys.size(1);
}

bool suits_kernel(const Tensors& parts, const Visibility& visibility) {
  const at::Tensor &queries = parts[0], &keys = parts[1], &values = parts[2];
  return has_kernel({queries, keys, values}) && visibility.dropout == 0 && visibility.cap == 0 &&
         !has_window(keys, visibility) && queries.size(1) > 1 && keys.size(1) <= kMostKeys &&
         queries.size(0) == keys.size(0) && queries.size(3) == keys.size(3) &&
         queries.size(2) % keys.size(2) == 0 &&
         keys.sizes().slice(0, 3) == values.sizes().slice(0, 3) &&
         std::ranges::all_of(parts, [](const at::Tensor& part) { return part.stride(3) == 1; });
}

Optional whole_mask(const Tensors& parts, const at::Tensor& mask) {
  if (!mask.defined()) return std::nullopt;
  const I keys = parts[1].size(1);
  return mask.expand({-1, -1, -1, keys})
      .contiguous()
      .expand({parts[0].size(0), 1, parts[0].size(1), keys});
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
  if (visibility.cap > 0) return attend_with_cap(queries, keys, values, visibility);
  if (has_window(keys, visibility)) return attend_in_window(queries, keys, values, visibility);
  const bool causal = visibility.causal && !visibility.mask.defined();
  if (const Tensors parts{queries, keys, values}; suits_kernel(parts, visibility)) {
    return Attend::apply(queries, Optional(keys), Optional(values),
                         whole_mask(parts, visibility.mask), queries.size(2), causal,
                         std::vector<I>())
        .flatten(2);
  }
  return attend_with_aten(queries, keys, values, visibility);
}

at::Tensor attend_texts(const at::Tensor& queries, const at::Tensor& keys, const at::Tensor& values,
                        at::IntArrayRef lengths, const Visibility& visibility) {
  std::vector<I> sizes = lengths.vec();
  std::erase(sizes, 0);
  if (sizes.size() < 2) return attend(queries, keys, values, visibility);
  const auto longest = [&](const at::Tensor& x) { return x.narrow(1, 0, std::ranges::max(sizes)); };
  if (suits_kernel({longest(queries), longest(keys), longest(values)}, visibility)) {
    return Attend::apply(queries, Optional(keys), Optional(values), Optional(), queries.size(2),
                         visibility.causal, sizes)
        .flatten(2);
  }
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
                            : split_heads(joined, heads);
  if (!suits_kernel(parts, visibility)) return attend(parts[0], parts[1], parts[2], visibility);
  return Attend::apply(joined, Optional(), Optional(), whole_mask(parts, visibility.mask), heads,
                       visibility.causal && !visibility.mask.defined(), std::vector<I>())
      .flatten(2);
}

}  // namespace trainyard::layers
