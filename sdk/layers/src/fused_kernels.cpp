#include "fused_kernels.hpp"

#include <algorithm>
#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "fused_kernels.cpp"
#include <hwy/foreach_target.h>  // Must come before highway.h.

#include "vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace trainyard::layers::kernels::HWY_NAMESPACE {
namespace {

struct Moments {
  Vector mean;
  Vector scale;
};

HWY_INLINE Moments MomentsOf(const NormRows& in, const float* x) {
  const auto count = static_cast<float>(in.width);
  Vector sum = All(0);
  if (!in.rms) Along(in.width, [&](auto p) HWY_ATTR { sum += p.Load(x); });
  const Vector mean = All(Sum(sum) / count);
  Vector squares = All(0);
  Along(in.width, [&](auto p) HWY_ATTR {
    const Vector centred = p.Only(p.Load(x) - mean);
    squares = hn::MulAdd(centred, centred, squares);
  });
  return {mean, All(1 / std::sqrt(Sum(squares) / count + in.eps))};
}

void Norm(const NormRows& given, float* y) {
  const NormRows in = given;
  for (const float *x = in.x, *end = x + in.rows * in.width; x < end;
       x += in.width, y += in.width) {
    const Moments m = MomentsOf(in, x);
    Along(in.width, [&](auto p) HWY_ATTR {
      p.Store(hn::MulAdd((p.Load(x) - m.mean) * m.scale, p.Load(in.weight) + All(in.offset),
                         p.LoadOr(in.bias, 0)),
              y);
    });
  }
}

// With n the normalised x, and g = dy * weight: dx = (g - mean(g) - n * mean(g * n)) * scale.
void NormBackward(const NormRows& given, const float* dy, float* dx, float* dweight, float* dbias,
                  const float* dsum) {
  const NormRows in = given;
  const auto count = static_cast<float>(in.width);
  for (const float *x = in.x, *end = x + in.rows * in.width; x < end;
       x += in.width, dy += in.width, dx += in.width) {
    const Moments m = MomentsOf(in, x);
    Vector plain = All(0);
    Vector weighted = All(0);
    Along(in.width, [&](auto p) HWY_ATTR {
      const Vector d = p.Load(dy);
      const Vector product = d * (p.Load(x) - m.mean) * m.scale;
      const Vector weight = p.Load(in.weight) + All(in.offset);
      plain = hn::MulAdd(d, weight, plain);
      weighted = hn::MulAdd(product, weight, weighted);
      p.Add(product, dweight);
      p.Add(d, dbias);
    });
    const Vector offset = All(in.rms ? 0 : Sum(plain) / count);
    const Vector slope = m.scale * All(Sum(weighted) / count);
    Along(in.width, [&](auto p) HWY_ATTR {
      const Vector g = hn::MulSub(p.Load(dy), p.Load(in.weight) + All(in.offset), offset);
      p.Store(hn::MulAdd(m.scale, hn::NegMulAdd(p.Load(x) - m.mean, slope, g), p.LoadOr(dsum, 0)),
              dx);
    });
    if (dsum != nullptr) dsum += in.width;
  }
}

void AddRows(const SumRows& given, float* sum) {
  const SumRows in = given;
  for (std::int64_t at = 0; at < in.rows * in.width; at += in.width) {
    Along(in.width, [&](auto p) HWY_ATTR {
      p.Store(hn::MulAdd(p.LoadOr(in.gate, 1), p.Load(in.branch + at), p.Load(in.x + at)),
              sum + at);
    });
  }
}

// Each activation is x times a step from 0 to 1.
struct Step {
  Vector height;
  Vector slope;
};

HWY_INLINE Step Sigmoid(Vector x) {
  const Vector small = ExpOfNegative(hn::Neg(hn::Abs(x)));
  const Vector upper = All(1) / (All(1) + small);
  const Vector lower = small * upper;
  return {hn::IfNegativeThenElse(x, lower, upper), lower * upper};
}

template <Activation kKind>
HWY_INLINE Step StepAt(Vector x) {
  if constexpr (kKind == Activation::silu) {
    return Sigmoid(x);
  } else if constexpr (kKind == Activation::quick_gelu) {
    const Step step = Sigmoid(x * All(1.702F));
    return {step.height, step.slope * All(1.702F)};
  } else if constexpr (kKind == Activation::gelu_tanh) {
    constexpr float kLinear = 1.59576912F;  // 2 * sqrt(2 / pi)
    constexpr float kCubic = 0.044715F * kLinear;
    const Step step = Sigmoid(x * hn::MulAdd(x * x, All(kCubic), All(kLinear)));
    return {step.height, step.slope * hn::MulAdd(x * x, All(3 * kCubic), All(kLinear))};
  } else {  // Abramowitz and Stegun 26.2.17, which is within 7.5e-8.
    const Vector density = ExpOfNegative(x * x * All(-0.5F)) * All(0.39894228F);
    const Vector t = All(1) / hn::MulAdd(hn::Abs(x), All(0.2316419F), All(1));
    Vector series = All(1.330274429F);
    for (const float term : {-1.821255978F, 1.781477937F, -0.356563782F, 0.319381530F})
      series = hn::MulAdd(series, t, All(term));
    const Vector tail = density * series * t;
    return {hn::IfNegativeThenElse(x, tail, All(1) - tail), density};
  }
}

template <Activation kKind>
void ActivateAs(const ActivationRows in, float* y) {
  for (std::int64_t at = 0; at < in.rows * in.width; at += in.width) {
    const float* factor = in.factor != nullptr ? in.factor + at : nullptr;
    Along(in.width, [&](auto p) HWY_ATTR {
      const Vector x = p.Load(in.x + at) + p.LoadOr(in.bias, 0);
      p.Store(x * StepAt<kKind>(x).height * p.LoadOr(factor, 1), y + at);
    });
  }
}

template <Activation kKind>
void ActivateBackwardAs(const ActivationRows in, float* d, float* y, float* dfactor, float* dbias) {
  for (std::int64_t at = 0; at < in.rows * in.width; at += in.width) {
    const float* factors = in.factor != nullptr ? in.factor + at : nullptr;
    Along(in.width, [&](auto p) HWY_ATTR {
      const Vector x = p.Load(in.x + at) + p.LoadOr(in.bias, 0);
      const Step step = StepAt<kKind>(x);
      const Vector factor = p.LoadOr(factors, 1);
      const Vector dy = p.Load(d + at);
      const Vector dx = dy * factor * hn::MulAdd(x, step.slope, step.height);
      p.Store(dx, d + at);
      p.Add(dx, dbias);
      if (y != nullptr) p.Store(x * step.height * factor, y + at);
      if (dfactor != nullptr) p.Store(dy * x * step.height, dfactor + at);
    });
  }
}

void Activate(const ActivationRows& in, float* y) {
  if (in.kind == Activation::gelu) ActivateAs<Activation::gelu>(in, y);
  if (in.kind == Activation::gelu_tanh) ActivateAs<Activation::gelu_tanh>(in, y);
  if (in.kind == Activation::quick_gelu) ActivateAs<Activation::quick_gelu>(in, y);
  if (in.kind == Activation::silu) ActivateAs<Activation::silu>(in, y);
}

void ActivateBackward(const ActivationRows& in, float* d, float* y, float* dfactor, float* dbias) {
  if (in.kind == Activation::gelu) ActivateBackwardAs<Activation::gelu>(in, d, y, dfactor, dbias);
  if (in.kind == Activation::gelu_tanh)
    ActivateBackwardAs<Activation::gelu_tanh>(in, d, y, dfactor, dbias);
  if (in.kind == Activation::quick_gelu)
    ActivateBackwardAs<Activation::quick_gelu>(in, d, y, dfactor, dbias);
  if (in.kind == Activation::silu) ActivateBackwardAs<Activation::silu>(in, d, y, dfactor, dbias);
}

void Blend(const BlendRows& given, float* out) {
  const BlendRows in = given;
  for (std::int64_t at = 0; at < in.rows * in.width; at += in.width) {
    Along(in.width, [&](auto p) HWY_ATTR {
      p.Store(hn::MulAdd(p.Load(in.x + at), p.Load(in.x_scale),
                         hn::MulAdd(p.Load(in.y + at), p.Load(in.y_scale), p.Load(in.bias))),
              out + at);
    });
  }
}

void GateBackward(const float* branch, const float* gate, const float* dy, std::int64_t rows,
                  std::int64_t width, float* dbranch, float* dgate) {
  for (std::int64_t at = 0; at < rows * width; at += width) {
    Along(width, [&](auto p) HWY_ATTR {
      const Vector d = p.Load(dy + at);
      p.Add(d * p.Load(branch + at), dgate);
      p.Store(d * p.Load(gate), dbranch + at);
    });
  }
}

void Rotate(const float* x, std::int64_t rows, std::int64_t width, const float* cos,
            const float* sin, float sign, float* y) {
  const std::int64_t half = width / 2;
  for (const float* end = x + rows * width; x < end; x += width, y += width) {
    Along(half, [&](auto p) HWY_ATTR {
      const Vector first = p.Load(x);
      const Vector second = p.Load(x + half);
      const Vector sine = p.Load(sin) * All(sign);
      p.Store(hn::NegMulAdd(second, sine, first * p.Load(cos)), y);
      p.Store(hn::MulAdd(first, sine, second * p.Load(cos)), y + half);
    });
  }
}

void Drop(Dropout dropout, const float* x, std::int64_t first, std::int64_t count, float* y) {
  const Draws draws(dropout);
  Along(count, [&](auto p) HWY_ATTR {
    p.Store(p.Load(x) * hn::IfThenElseZero(draws.Keeps(first + p.at), All(draws.gain)), y);
  });
}

float CrossEntropy(float* logits, std::int64_t width, std::int64_t label, float scale) {
  Vector top = All(-INFINITY);
  Along(width, [&](auto p) HWY_ATTR {
    top = hn::Max(top, hn::IfThenElse(hn::FirstN(kTag, p.left), p.Load(logits), top));
  });
  const float largest = hn::ReduceMax(kTag, top), wanted = logits[label];
  double total = 0;  // In runs, so that a large vocabulary's small odds are not lost.
  for (std::int64_t at = 0; at < width; at += 1024) {
    Vector sum = All(0);
    Along(std::min<std::int64_t>(1024, width - at), [&](auto p) HWY_ATTR {
      const Vector odds = p.Only(ExpOfNegative(p.Load(logits + at) - All(largest)));
      if (scale != 0) p.Store(odds, logits + at);
      sum += odds;
    });
    total += Sum(sum);
  }
  if (scale != 0) {
    const Vector factor = All(static_cast<float>(scale / total));
    Along(width, [&](auto p) HWY_ATTR { p.Store(p.Load(logits) * factor, logits); });
    logits[label] -= scale;
  }
  return static_cast<float>(std::log(total)) + (largest - wanted);
}

}  // namespace
}  // namespace trainyard::layers::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace trainyard::layers::kernels {

HWY_EXPORT(Norm);
HWY_EXPORT(NormBackward);
HWY_EXPORT(Activate);
HWY_EXPORT(ActivateBackward);
HWY_EXPORT(Blend);
HWY_EXPORT(GateBackward);
HWY_EXPORT(Rotate);
HWY_EXPORT(AddRows);
HWY_EXPORT(Drop);
HWY_EXPORT(CrossEntropy);

void norm(const NormRows& in, float* y) { HWY_DYNAMIC_DISPATCH(Norm)(in, y); }

void norm_backward(const NormRows& in, const float* dy, float* dx, float* dweight, float* dbias,
                   const float* dsum) {
  HWY_DYNAMIC_DISPATCH(NormBackward)(in, dy, dx, dweight, dbias, dsum);
}

void add_rows(const SumRows& in, float* sum) { HWY_DYNAMIC_DISPATCH(AddRows)(in, sum); }

void drop(Dropout dropout, const float* x, std::int64_t first, std::int64_t count, float* y) {
  HWY_DYNAMIC_DISPATCH(Drop)(dropout, x, first, count, y);
}

float cross_entropy(float* logits, std::int64_t width, std::int64_t label, float scale) {
  return HWY_DYNAMIC_DISPATCH(CrossEntropy)(logits, width, label, scale);
}

void activate(const ActivationRows& in, float* y) { HWY_DYNAMIC_DISPATCH(Activate)(in, y); }

void activate_backward(const ActivationRows& in, float* d, float* y, float* dfactor, float* dbias) {
  HWY_DYNAMIC_DISPATCH(ActivateBackward)(in, d, y, dfactor, dbias);
}

void blend(const BlendRows& in, float* out) { HWY_DYNAMIC_DISPATCH(Blend)(in, out); }

void gate_backward(const float* branch, const float* gate, const float* dy, std::int64_t rows,
                   std::int64_t width, float* dbranch, float* dgate) {
  HWY_DYNAMIC_DISPATCH(GateBackward)(branch, gate, dy, rows, width, dbranch, dgate);
}

void rotate(const float* x, std::int64_t rows, std::int64_t width, const float* cos,
            const float* sin, float sign, float* y) {
  HWY_DYNAMIC_DISPATCH(Rotate)(x, rows, width, cos, sin, sign, y);
}

}  // namespace trainyard::layers::kernels
#endif
