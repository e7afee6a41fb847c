// The inner gradients are written out, so that the outer backward pass needs no second derivative.
#include "ttt.hpp"

#include <trainyard/layers/positions.hpp>

namespace trainyard::dit {
namespace {

constexpr double kEps = 1e-6;
constexpr double kSpread = 0.02;

at::Tensor half_squares(const at::Tensor& error) { return error.square().sum({1, 2, 3}) / 2; }

}  // namespace

Ttt::Ttt(const Options& o, bool has_hidden_layer)
    : options_(o),
      rate_(layers::add<layers::Linear>(*this, "rate", o.width, o.heads, true, kSpread)) {
  const std::int64_t width = o.width / o.heads;
  const std::vector widths =
      has_hidden_layer ? std::vector{width, 4 * width, width} : std::vector{width, width};
  for (std::size_t i = 1; i < widths.size(); ++i) {
    initial_.push_back(
        {register_parameter(c10::str("w", i),
                            at::empty({o.heads, widths[i - 1], widths[i]}).normal_(0, kSpread)),
         register_parameter(c10::str("b", i), at::zeros({o.heads, 1, widths[i]}))});
  }
  norm_weight_ = register_parameter("norm_weight", at::ones({o.heads, 1, width}));
  norm_bias_ = register_parameter("norm_bias", at::zeros({o.heads, 1, width}));
  if (o.learn_steps) step_offsets_ = register_parameter("step_offsets", at::zeros({o.chunk}));
}

Ttt::Pass Ttt::pass(const Inner& inner, const at::Tensor& keys, const at::Tensor& target) const {
  Pass pass{{keys}};
  const at::Tensor first = keys.matmul(inner[0].weight) + inner[0].bias;
  at::Tensor z = first;
  if (inner.size() > 1)
    z = pass.inputs.emplace_back(at::gelu(first, "tanh")).matmul(inner[1].weight) + inner[1].bias;

  const at::Tensor centred = z - z.mean(-1, true);
  const at::Tensor scale = (centred.square().mean(-1, true) + kEps).rsqrt();
  const at::Tensor unit = centred * scale;
  pass.error = unit * norm_weight_ + norm_bias_ - target;
  const at::Tensor dunit = pass.error * norm_weight_;
  const at::Tensor dz =
      (dunit - dunit.mean(-1, true) - unit * (dunit * unit).mean(-1, true)) * scale;
  if (inner.size() > 1)
    pass.gradients.push_back(at::gelu_backward(dz.matmul(inner[1].weight.mT()), first, "tanh"));
  pass.gradients.push_back(dz);
  return pass;
}

at::Tensor Ttt::updated(const Inner& inner, const Pass& pass, const at::Tensor& steps,
                        at::Tensor x) const {
  for (std::size_t i = 0; i < inner.size(); ++i) {
    if (i > 0) x = at::gelu(x, "tanh");
    x = x.matmul(inner[i].weight) + inner[i].bias -
        (steps * (x.matmul(pass.inputs[i].mT()) + 1)).matmul(pass.gradients[i]);
  }
  return at::layer_norm(x, x.size(-1), {}, {}, kEps) * norm_weight_ + norm_bias_;
}

Tensors Ttt::forward(const at::Tensor& x, const Tensors& parts, bool measures) const {
  // Small steps on large weights vanish in 16 bits.
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  const std::int64_t chunk = options_.chunk;
  const std::int64_t width = parts[0].size(3);
  const layers::Rotary rotary(at::arange(x.size(1), x.device()).remainder(chunk),
                              layers::frequencies(width, 10000, x.device()),
                              layers::Rotary::Pairs::adjacent);
  const auto chunks = [&](const at::Tensor& all) {
    return all.to(at::kFloat).transpose(1, 2).split(chunk, 2);
  };
  const Tensors queries = chunks(rotary.apply(parts[0]));  // Each [N, heads, chunk, head width].
  const Tensors keys = chunks(rotary.apply(parts[1]));
  const Tensors values = chunks(parts[2]);
  const Tensors rates = chunks(rate_->forward(x.to(at::kFloat)).sigmoid().unsqueeze(3) *
                               (options_.inner_lr / static_cast<double>(width)));
  at::Tensor sizes = options_.causal
                         ? at::arange(1, chunk + 1, x.device()).reciprocal()
                         : x.new_full({chunk}, 1 / static_cast<double>(chunk + 1), at::kFloat);
  if (step_offsets_.defined()) sizes = (sizes + step_offsets_).clamp_min(0);

  Inner inner = initial_;
  Tensors outputs;
  at::Tensor losses = x.new_zeros({x.size(0), 3}, at::kFloat);
  for (std::size_t c = 0; c < keys.size(); ++c) {
    const at::Tensor target = values[c] - keys[c];
    const Pass now = pass(inner, keys[c], target);
    at::Tensor steps = sizes.slice(0, 0, keys[c].size(2)).unsqueeze(1) * rates[c].mT();
    if (options_.causal) steps = steps.tril();
    outputs.push_back(queries[c] + updated(inner, now, steps, queries[c]));
    if (measures) {
      const at::NoGradGuard no_gradients;
      losses +=
          at::stack({half_squares(pass(initial_, keys[c], target).error), half_squares(now.error),
                     half_squares(updated(inner, now, steps, keys[c]) - target)},
                    1);
    }
    for (std::size_t i = 0; i < inner.size() && c + 1 < keys.size(); ++i) {
      const at::Tensor taken = now.gradients[i] * steps.select(2, -1).unsqueeze(3);
      inner[i] = {inner[i].weight - now.inputs[i].mT().matmul(taken),
                  inner[i].bias - taken.sum(2, true)};
    }
  }
  Tensors result{at::cat(outputs, 2).transpose(1, 2).flatten(2)};
  if (measures) result.push_back(losses / (x.size(1) * parts[0].size(2)));
  return result;
}

}  // namespace trainyard::dit
