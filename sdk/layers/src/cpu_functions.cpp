#include "cpu_functions.hpp"

#include "cpu_products.hpp"
#include "kernel_calls.hpp"

namespace trainyard::layers {
namespace {

using I = std::int64_t;

kernels::ActivationRows rows_of(const ActivationCall& call, I at, I rows) {
  return {call.kind,       data(call.x, at), rows,
          call.x.size(-1), data(call.bias),  data(call.factor, at)};
}

at::Tensor turned(const at::Tensor& given, const at::Tensor& cos, const at::Tensor& sin,
                  float sign) {
  const at::Tensor x = given.contiguous();
  at::Tensor y = at::empty_like(x);
  const I width = x.size(3), heads = x.size(2), angles = cos.numel();
  const float *from = data(x), *cosines = data(cos), *sines = data(sin);
  float* const to = data(y);
  Parts{x.numel() / width / heads, heads * width}.run([&](I /*part*/, I first, I tokens) {
    for (I at = first; tokens > 0; --tokens, at += heads * width) {
      const I own = at / heads / 2 % angles;
      kernels::rotate(from + at, heads, width, cosines + own, sines + own, sign, to + at);
    }
  });
  return y;
}

// The tensors of a norm, in this order. The last three are [width], or [N, width] for each sample.
enum NormInput : std::uint8_t { kX, kBranch, kWeight, kBias, kGate };

struct NormCall {
  NormCall(const Tensors& tensors, const AddNormOptions& options)
      : t(tensors), options(options), parts(Parts::of(t[kX])) {
    if (t[kGate].defined() || (t[kWeight].defined() && t[kWeight].dim() == 2))
      parts.size = t[kX].size(1);
  }

  const float* row(NormInput input, I part) const {
    return data(t[input],
                t[input].defined() && t[input].dim() == 2 ? part * t[input].stride(0) : 0);
  }
  kernels::NormRows rows(const float* x, I part, I count) const {
    return {x,
            count,
            parts.width,
            row(kWeight, part),
            row(kBias, part),
            static_cast<float>(options.norm.eps),
            options.norm.rms,
            static_cast<float>(options.offset)};
  }

  const Tensors& t;
  AddNormOptions options;
  Parts parts;
};

// Here the saved x is the sum.
Tensors norm_gradients(const Pass& pass, const AddNormOptions& options) {
  const NormCall call(pass.saved, options);
  const Tensors& t = pass.saved;
  const auto [dsum, dy] = std::pair(dense(pass.gradients[0]).value_or(at::Tensor()),
                                    dense(pass.gradients[1]).value_or(at::Tensor()));
  Tensors d(t.size());
  d[kX] = dy.defined() ? at::empty_like(dy) : dsum;
  d[kBranch] = t[kGate].defined() ? at::empty_like(d[kX]) : d[kX];
  const I width = call.parts.width;
  const at::Tensor sums = at::zeros({3, call.parts.count(), width}, at::kFloat);
  call.parts.run([&](I part, I at, I rows) {
    const auto sum = [&](NormInput input) {
      return data(sums, (input - kWeight) * sums.stride(0) + part * width);
    };
    if (dy.defined()) {
      kernels::norm_backward(call.rows(data(t[kX], at), part, rows), data(dy, at), data(d[kX], at),
                             sum(kWeight), sum(kBias), data(dsum, at));
    }
    if (t[kGate].defined()) {
      kernels::gate_backward(data(t[kBranch], at), call.row(kGate, part), data(d[kX], at), rows,
                             width, data(d[kBranch], at), sum(kGate));
    }
  });
  at::Tensor totals;
  for (const NormInput input : {kWeight, kBias, kGate}) {
    if (!pass.needs[input] || (input != kGate && !dy.defined())) continue;
    if (t[input].dim() == 1 && !totals.defined()) totals = sums.slice(0, 0, 2).sum(1);
    d[input] = (t[input].dim() == 1 ? totals : sums)[input - kWeight];
  }
  return d;
}

at::Tensor dropped(const at::Tensor& given, kernels::Dropout dropout) {
  const at::Tensor x = given.contiguous();
  at::Tensor y = at::empty_like(x);
  at::parallel_for(0, (x.numel() + 63) / 64, 256, [&](I begin, I end) {
    kernels::drop(dropout, data(x, 64 * begin), 64 * begin,
                  std::min(x.numel(), 64 * end) - 64 * begin, data(y, 64 * begin));
  });
  return y;
}

}  // namespace

at::Tensor ActivationCall::forward() const {
  at::Tensor y = at::empty_like(x);
  Parts::of(x).run(
      [&](I, I at, I rows) { kernels::activate(rows_of(*this, at, rows), data(y, at)); });
  return y;
}

ActivationCall::Backward ActivationCall::backward(const at::Tensor& d, bool wants_y) const {
  const Parts parts = Parts::of(x);
  const at::Tensor y = wants_y ? at::empty_like(d) : at::Tensor();
  const at::Tensor dfactor = factor.defined() ? at::empty_like(factor) : at::Tensor();
  const at::Tensor sums = at::zeros({parts.count(), parts.width});
  parts.run([&](I part, I at, I rows) {
    kernels::activate_backward(rows_of(*this, at, rows), data(d, at), data(y, at),
                               data(dfactor, at), data(sums, part * parts.width));
  });
  return {y, bias.defined() ? sums.sum(0) : at::Tensor(), dfactor};
}

kernels::Dropout draw_dropout(double rate) {
  if (rate == 0) return {};
  return {rate, static_cast<std::uint64_t>(at::empty({}, at::kLong).random_().item<I>())};
}

namespace on_cpu {

SumAndNorm add_norm(const PendingSum& in, const at::Tensor& weight, const at::Tensor& bias,
                    const AddNormOptions& options, bool gives_sum) {
  Tensors inputs{in.x, in.branch, weight, bias, in.gate};
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i].defined() && (i < kWeight || inputs[i].stride(-1) != 1))
      inputs[i] = inputs[i].contiguous();
  }
  const auto forward = [&](Tensors& saved) -> Tensors {
    const NormCall call(inputs, options);
    const at::Tensor& x = inputs[kX];
    const at::Tensor sum = in.branch.defined() ? at::empty_like(x) : x;
    const at::Tensor y = weight.defined() ? at::empty_like(x) : at::Tensor();
    call.parts.run([&](I part, I at, I rows) {
      if (in.branch.defined()) {
        kernels::add_rows(
            {data(x, at), call.row(kGate, part), data(inputs[kBranch], at), rows, call.parts.width},
            data(sum, at));
      }
      if (y.defined()) kernels::norm(call.rows(data(sum, at), part, rows), data(y, at));
    });
    saved = inputs;
    saved[kX] = y.defined() ? sum : inputs[kBranch];  // Without a norm, only its shape counts.
    if (!in.gate.defined()) saved[kBranch].reset();
    return {gives_sum ? sum : at::Tensor(), y};
  };
  const Tensors out = differentiable(
      inputs, forward, [options](const Pass& pass) { return norm_gradients(pass, options); });
  return {out[0], out[1]};
}

at::Tensor activate_linear(const ActivationCall& in, const at::Tensor& weight,
                           const at::Tensor& bias) {
  const Tensors inputs{in.x, in.bias, in.factor, weight, bias};
  const auto forward = [&](Tensors& saved) -> Tensors {
    saved = inputs;
    at::DimVector shape(in.x.sizes());
    shape.back() = weight.size(0);
    const at::Tensor out = at::empty(shape, at::kFloat);
    multiply(out, in.forward(), transposed(weight), {bias});
    return {out};
  };
  const auto backward = [kind = in.kind](const Pass& pass) -> Tensors {
    const Tensors& t = pass.saved;
    const at::Tensor dout = pass.gradients[0].contiguous();
    const at::Tensor dx = at::empty_like(t[0]);
    multiply(dx, dout, t[3]);
    const auto back = ActivationCall{kind, t[0], t[1], t[2]}.backward(dx, pass.needs[3]);
    const auto own = parameter_gradients(pass.wanted(3), pass.wanted(4), back.y, dout);
    return {dx, back.dbias, back.dfactor, own[0], own[1]};
  };
  return differentiable(inputs, forward, backward)[0];
}

at::Tensor rotate_halves(const at::Tensor& x, const at::Tensor& cos, const at::Tensor& sin) {
  const auto forward = [&](Tensors& saved) -> Tensors {
    saved = {cos.contiguous(), sin.contiguous()};
    return {turned(x, saved[0], saved[1], 1)};
  };
  return differentiable({x}, forward, [](const Pass& pass) -> Tensors {
    return {turned(pass.gradients[0], pass.saved[0], pass.saved[1], -1)};
  })[0];
}

at::Tensor dropout(const at::Tensor& x, double rate) {
  const kernels::Dropout drawn = draw_dropout(rate);
  return differentiable(
      {x}, [&](Tensors& /*saved*/) { return Tensors{dropped(x, drawn)}; },
      [drawn](const Pass& pass) { return Tensors{dropped(pass.gradients[0], drawn)}; })[0];
}

at::Tensor cross_entropy(const at::Tensor& logits, const at::Tensor& labels, double scale) {
  const at::Tensor wanted = labels.contiguous();
  at::Tensor losses = at::empty({logits.size(0)}, at::kFloat);
  at::parallel_for(0, logits.size(0), 1 + (1 << 14) / logits.size(1), [&](I begin, I end) {
    for (I row = begin; row < end; ++row) {
      const I label = wanted.const_data_ptr<I>()[row];
      TORCH_CHECK(label >= 0 && label < logits.size(1), "the label ", label, " is out of range");
      *data(losses, row) = kernels::cross_entropy(data(logits, row * logits.stride(0)),
                                                  logits.size(1), label, static_cast<float>(scale));
    }
  });
  return losses;
}

}  // namespace on_cpu
}  // namespace trainyard::layers
