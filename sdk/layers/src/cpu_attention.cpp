#include "cpu_attention.hpp"

#include <numeric>
#include <trainyard/random.hpp>

#include "attention_kernels.hpp"
#include "cpu_functions.hpp"
#include "kernel_calls.hpp"

namespace trainyard::layers::on_cpu {
namespace {

using I = std::int64_t;

// A row, or one of the texts that share a row.
struct Text {
  I sample, first, queries, keys;
};

// One head of one text. Threads that share a key head each have a `share` of its queries.
struct Task {
  Text text;
  I head, key_head, share;

  kernels::Tokens in(const at::Tensor& tensor, I own_head) const {
    if (!tensor.defined()) return {};
    return {data(tensor, text.sample * tensor.stride(0) + text.first * tensor.stride(1) +
                             own_head * tensor.stride(2)),
            tensor.stride(1)};
  }
};

// All that both passes need beside the tensors.
struct Work {
  std::vector<Text> texts;
  I heads = 0;
  bool causal = false;
  I window = 0;
  kernels::Dropout dropout;

  I longest() const { return std::ranges::max(texts, {}, &Text::keys).keys; }

  // A few long heads would not divide evenly among the threads.
  I shares(I key_heads) const {
    const I tasks = std::ssize(texts) * key_heads, threads = at::get_num_threads();
    const I blocks = texts.front().queries / kernels::kQueryBlock * (heads / key_heads);
    return tasks >= 8 * threads ? 1
                                : std::clamp<I>(blocks / 4, 1, threads / std::gcd(tasks, threads));
  }

  // Calls `visit(kernels::Head, Task)`; the heads of one key head and share in turn, on one thread.
  template <class Visit>
  void run(const Tensors& parts, const at::Tensor& mask, const at::Tensor& softmax,
           const Visit& visit) const {
    const at::Tensor &queries = parts[0], &keys = parts[1], &values = parts[2];
    const I key_heads = keys.size(2), group = heads / key_heads, count = shares(key_heads);
    const I jobs = std::ssize(texts) * key_heads * count;
    const auto run_job = [&](I job, I /*thread*/) {
      const Text& text = texts[job / count / key_heads];
      const I key_head = job / count % key_heads, share = job % count;
      const I blocks = (text.queries + kernels::kQueryBlock - 1) / kernels::kQueryBlock;
      for (I h = key_head * group; h < (key_head + 1) * group; ++h) {
        const Task task{text, h, key_head, share};
        const I place = text.sample * softmax.stride(0) + h * softmax.stride(1) + text.first;
        visit(
            kernels::Head{
                task.in(queries, h),
                task.in(keys, key_head),
                task.in(values, key_head),
                text.queries,
                text.keys,
                keys.size(3),
                values.size(3),
                causal,
                window,
                mask.defined() ? mask.const_data_ptr<bool>() + text.sample * mask.stride(0)
                               : nullptr,
                mask.defined() && mask.size(2) > 1 ? mask.stride(2) : 0,
                {dropout.rate, dropout.rate > 0 ? Random(dropout.key).fork(place).bits() : 0},
                {data(softmax, place), softmax.stride(2)},
                (share + h * (count - blocks % count)) % count,
                count},
            task);
      }
    };
    share_out(jobs, 1, run_job);
  }
};

std::vector<Text> texts_of(const Tensors& parts, const std::vector<I>& lengths) {
  std::vector<Text> texts;
  for (I n = 0; lengths.empty() && n < parts[0].size(0); ++n)
    texts.push_back({n, 0, parts[0].size(1), parts[1].size(1)});
  for (I first = 0; const I length : lengths)
    texts.push_back({0, std::exchange(first, first + length), length, length});
  std::ranges::stable_sort(texts, std::greater(), &Text::keys);
  return texts;
}

// What is saved after the inputs, counted from the end.
enum Saved : std::int8_t { kMask = -3, kSoftmax, kOut };

Tensors parts_of(const Tensors& inputs, I heads) {
  return inputs.size() == 3 ? inputs : split_heads(inputs[0], heads);
}

Tensors gradients_of(const Pass& pass, const Work& work) {
  const auto end = pass.saved.end();
  const Tensors inputs(pass.saved.begin(), end + kMask);
  Tensors result;
  for (const at::Tensor& input : inputs) result.push_back(at::empty(input.sizes(), at::kFloat));
  const Tensors d = parts_of(result, work.heads);
  const I group = work.heads / d[1].size(2);
  std::vector<Tensors> shares{{d[1], d[2]}};
  while (std::ssize(shares) < work.shares(d[1].size(2)))
    shares.push_back({at::empty_like(d[1]), at::empty_like(d[2])});
  const at::Tensor dout = pass.gradients[0].contiguous();
  work.run(parts_of(inputs, work.heads), end[kMask], end[kSoftmax],
           [&](const kernels::Head& head, const Task& task) {
             const Tensors& own = shares[task.share];
             kernels::attend_backward(head, task.in(end[kOut], task.head),
                                      {task.in(dout, task.head), task.in(d[0], task.head),
                                       task.in(own[0], task.key_head),
                                       task.in(own[1], task.key_head), task.head % group != 0});
           });
  for (const Tensors& own : std::span(shares).subspan(1)) d[1].add_(own[0]), d[2].add_(own[1]);
  return result;
}

}  // namespace

Tensors split_heads(const at::Tensor& joined, I heads) {
  const I key_heads = (joined.size(2) - heads) / 2;
  return joined.split_with_sizes({heads, key_heads, key_heads}, 2);
}

bool can_attend(const Tensors& parts, const Visibility& visibility) {
  const at::Tensor &queries = parts[0], &keys = parts[1], &values = parts[2];
  return has_kernel({queries, keys, values}) && visibility.dropout < 1 && visibility.cap == 0 &&
         (visibility.window == 0 || visibility.window >= keys.size(1) ||
          queries.size(1) == keys.size(1)) &&
         (!visibility.mask.defined() ||
          (visibility.mask.dim() == 4 && visibility.mask.size(1) == 1 &&
           visibility.mask.scalar_type() == at::kBool)) &&
         queries.size(0) == keys.size(0) && queries.size(3) == keys.size(3) &&
         queries.size(2) % keys.size(2) == 0 &&
         keys.sizes().slice(0, 3) == values.sizes().slice(0, 3) &&
         std::ranges::all_of(parts, [](const at::Tensor& part) { return part.stride(3) == 1; });
}

at::Tensor attend(const Tensors& inputs, I heads, const Visibility& how,
                  const std::vector<I>& lengths) {
  const Tensors parts = [&] {
    const at::NoGradGuard no_gradients;
    return parts_of(inputs, heads);
  }();
  const I samples = parts[0].size(0), queries = parts[0].size(1), keys = parts[1].size(1);
  const Work work{texts_of(parts, lengths), heads, how.causal && !how.mask.defined(),
                  how.window < keys ? how.window : 0, draw_dropout(how.dropout)};
  const auto forward = [&](Tensors& saved) -> Tensors {
    const at::Tensor mask =
        how.mask.defined()
            ? how.mask.expand({-1, -1, -1, keys}).contiguous().expand({samples, 1, queries, keys})
            : at::Tensor();
    const at::Tensor out = at::empty({samples, queries, heads, parts[2].size(3)}, at::kFloat);
    const at::Tensor softmax = at::empty({samples, heads, 2, queries}, at::kFloat);
    work.run(parts, mask, softmax, [&](const kernels::Head& head, const Task& task) {
      kernels::attend(head, task.in(out, task.head));
    });
    saved = inputs;
    saved.insert(saved.end(),
                 {mask, softmax, work.longest() > kernels::kMostKeysAtOnce ? out : at::Tensor()});
    return {out};
  };
  return differentiable(inputs, forward,
                        [work](const Pass& pass) { return gradients_of(pass, work); })[0]
      .flatten(2);
}

}  // namespace trainyard::layers::on_cpu
