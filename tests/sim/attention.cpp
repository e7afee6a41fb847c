// CUDA's fused attention kernels, and PyTorch 2.11's rules for choosing one on an H100. One plain
// float32 computation stands behind all of them.
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/SDPBackend.h>
#include <ATen/native/transformers/attention.h>

#include "launch.hpp"

namespace trainyard::sim {
namespace {

using Tensors = std::vector<at::Tensor>;

// The tensors are [N, heads, T, width].
std::int64_t choose_kernel(const at::Tensor& q, const at::Tensor& k, const at::Tensor& v,
                           const std::optional<at::Tensor>& mask, double /*dropout*/, bool causal,
                           std::optional<double> /*scale*/, bool groups) {
  using Kernel = at::SDPBackend;
  const auto choice = [&] {
    for (const at::Tensor* part : {&q, &k, &v}) {
      if (part->dim() != 4 || part->numel() == 0 || part->stride(3) != 1 ||
          part->dtype() != q.dtype() || part->size(0) != q.size(0))
        return Kernel::math;
    }
    const at::Context& settings = at::globalContext();
    const bool masked = mask && mask->defined();
    const bool same_heads = q.size(1) == k.size(1);
    const bool low = has_16_bits(q) && (same_heads || groups) && q.size(3) <= 256;
    const std::int64_t alignment = has_16_bits(q) ? 8 : 4;
    const bool aligned = q.size(3) % alignment == 0 && v.size(3) % alignment == 0;
    if (settings.userEnabledCuDNNSDP() && !settings.deterministicAlgorithms() && low && aligned &&
        k.size(2) > 1 && !(masked && mask->requires_grad()))
      return Kernel::cudnn_attention;
    if (settings.userEnabledFlashSDP() && low && !masked && q.size(3) == v.size(3) &&
        (!causal || q.size(2) == k.size(2)))
      return Kernel::flash_attention;
    if (settings.userEnabledMemEfficientSDP() && same_heads && aligned &&
        q.scalar_type() != at::kDouble)
      return Kernel::efficient_attention;
    return Kernel::math;
  }();
  return static_cast<std::int64_t>(choice);
}

// What scaled_dot_product_attention asks. It composes the math kernel itself.
template <class... Arguments>
std::int64_t choose_and_note(Arguments... arguments) {
  const std::int64_t choice = choose_kernel(arguments...);
  if (choice == static_cast<std::int64_t>(at::SDPBackend::math)) note_kernel("math attention");
  return choice;
}

struct Problem {
  at::Tensor q, k, v;
  at::Tensor bias;
  at::Tensor dout;  // In the backward pass.
  double scale;
  double dropout;
  bool causal;
  at::Generator generator;
  std::int64_t window_left;  // How many keys before its own a query sees; all if negative.
};

// The output, or in the backward pass the gradients of q, k, v and the bias.
Tensors solve(const Problem& p) {
  const std::int64_t group = p.q.size(1) / p.k.size(1);
  const at::Tensor k = p.k.repeat_interleave(group, 1);
  const at::Tensor v = p.v.repeat_interleave(group, 1);
  at::Tensor scores = p.q.matmul(k.mT()) * p.scale;
  if (p.bias.defined()) scores += p.bias;
  if (p.causal) scores.masked_fill_(at::ones_like(scores, at::kBool).triu(1), -INFINITY);
  if (p.window_left >= 0)
    scores.masked_fill_(at::ones_like(scores, at::kBool).tril(-p.window_left - 1), -INFINITY);
  const at::Tensor odds = at::_safe_softmax(scores, -1);
  const at::Tensor kept =
      p.dropout > 0 ? at::empty_like(odds).bernoulli_(1 - p.dropout, p.generator) / (1 - p.dropout)
                    : at::ones({});
  if (!p.dout.defined()) return {(odds * kept).matmul(v)};

  const at::Tensor dodds = p.dout.matmul(v.mT()) * kept;
  const at::Tensor dscores = odds * (dodds - (dodds * odds).sum(-1, true));
  const auto by_key_head = [&](const at::Tensor& all) {
    return all.unflatten(1, {-1, group}).sum(2);
  };
  return {dscores.matmul(k) * p.scale, by_key_head(dscores.mT().matmul(p.q) * p.scale),
          by_key_head((odds * kept).mT().matmul(p.dout)), dscores};
}

// The sequences lie one after another in tensors of [tokens, heads, width].
Tensors solve_ragged(const Problem& all, Call& call) {
  const at::Tensor starts = call.wide("cum_seq_q");
  if (!starts.defined() || starts.scalar_type() != at::kInt || all.q.dim() != 3 ||
      !starts.equal(call.wide("cum_seq_k")) || starts[-1].item<int>() != all.q.size(0) ||
      starts.diff().max().item<int>() > std::min(call["max_q"].toInt(), call["max_k"].toInt()))
    refuse("flash attention needs int32 starts that fit its tokens and its longest length");
  std::array<Tensors, 3> parts;
  for (std::int64_t i = 0; i + 1 < starts.numel(); ++i) {
    Problem one = all;
    for (at::Tensor* part : {&one.q, &one.k, &one.v, &one.dout}) {
      if (!part->defined()) continue;
      *part = part->slice(0, starts[i].item<int>(), starts[i + 1].item<int>())
                  .transpose(0, 1)
                  .unsqueeze(0);
    }
    const Tensors results = solve(one);
    for (std::size_t j = 0; j < std::min(parts.size(), results.size()); ++j)
      parts[j].push_back(results[j][0].transpose(0, 1));
  }
  Tensors joined;
  for (const Tensors& part : parts) {
    if (!part.empty()) joined.push_back(at::cat(part));
  }
  return joined;
}

void note_forward(const std::string& kernel, const Problem& p) {
  static auto& plans = *new std::set<std::string>;
  note_kernel(kernel + " attention");
  if (kernel == "cudnn" && plans.insert(c10::str(p.q.sizes(), p.k.sizes())).second)
    note_kernel("cudnn attention plans, each of which takes up to 0.4 s");
}

void attend(Call& call) {
  const std::string& name = call.schema.name();
  const bool ragged = name.starts_with("aten::_flash");
  const bool backward = name.ends_with("backward");
  const std::string kernel = ragged                            ? "variable-length flash"
                             : name.find("flash") != name.npos ? "flash"
                             : name.find("cudnn") != name.npos ? "cudnn"
                                                               : "efficient";
  const at::Tensor query = call["query"].toTensor();
  if (call["key"].toTensor().dtype() != query.dtype() ||
      call["value"].toTensor().dtype() != query.dtype() ||
      (kernel != "efficient" && (!has_16_bits(query) || query.size(-1) % 8 != 0)))
    refuse(kernel + " attention takes one type of 16 bits, and a width that is a multiple of 8");

  const double dropout = call["dropout_p"].toDouble();
  at::Tensor seed = call.wide(call.has("rng_state") ? "rng_state" : "philox_seed");
  if (!backward) seed = at::zeros({}, at::kLong);
  if (!backward && dropout > 0) seed.random_(cpu_generator(query.device()));
  const Problem problem{
      call.wide("query"),
      call.wide("key"),
      call.wide("value"),
      call.wide("attn_bias"),
      call.wide(call.has("grad_out") ? "grad_out" : "grad_out_"),
      call["scale"].toOptional<double>().value_or(1 / std::sqrt(query.size(-1))),
      dropout,
      call["is_causal"].toBool(),
      at::detail::createCPUGenerator(seed.item<std::int64_t>()),
      ragged ? call["window_size_left"].toOptional<std::int64_t>().value_or(-1) : -1};
  call.wide("out");  // The backward pass reads it too.
  Tensors results = is_dry() ? Tensors() : ragged ? solve_ragged(problem, call) : solve(problem);
  for (const at::Tensor& like : {problem.q, problem.k, problem.v}) {
    if (is_dry())
      results.push_back(blank(like.sizes(), at::infer_dense_strides(like.sizes(), like.strides()),
                              query.scalar_type()));
  }
  for (at::Tensor& result : results) {
    result = result.to(query.scalar_type());
    if (!ragged && !is_dry())
      result = result.transpose(1, 2).contiguous().transpose(1, 2);  // As CUDA's are.
  }
  if (backward) {
    if (!call.has("grad_input_mask") || !call["grad_input_mask"].toBoolList()[3]) {
      results.resize(3);
      results.emplace_back();
    }
    return call.give(results);
  }
  note_forward(kernel, problem);
  const at::Tensor logsumexp = at::zeros(query.sizes().slice(0, query.dim() - 1));  // For its size.
  call.give({results[0], logsumexp}, {{"rng_state", seed}, {"philox_seed", seed}});
}

}  // namespace

void install_attention(torch::Library& aten) {
  at::native::_fused_sdp_choice_stub.set_cuda_dispatch_ptr(
      at::native::fused_sdp_choice_fn{choose_and_note});
  aten.impl("_fused_sdp_choice", TORCH_FN(choose_kernel));
  offer<attend>(
      aten, {"_scaled_dot_product_flash_attention", "_scaled_dot_product_flash_attention_backward",
             "_scaled_dot_product_efficient_attention",
             "_scaled_dot_product_efficient_attention_backward",
             "_scaled_dot_product_cudnn_attention", "_scaled_dot_product_cudnn_attention_backward",
             "_flash_attention_forward", "_flash_attention_backward"});
}

}  // namespace trainyard::sim
