#include "fused_kernels.hpp"

#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "fused_kernels.cpp"
#include <hwy/foreach_target.h>  // Must come before highway.h.
#include <hwy/highway.h>

// After highway.h.
#include <hwy/contrib/math/math-inl.h>

HWY_BEFORE_NAMESPACE();
namespace trainyard::layers::kernels::HWY_NAMESPACE {
namespace {
namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::ScalableTag<float> kTag;
constexpr std::int64_t kLanes = hn::MaxLanes(kTag);
using Vector = hn::Vec<decltype(kTag)>;

// One vector's place in a row; the last may be short, and reads zeros beyond the end.
struct Place {
  std::int64_t at;
  std::int64_t left;

  HWY_INLINE Vector Load(const float* row) const {
    return left >= kLanes ? hn::LoadU(kTag, row + at) : hn::LoadN(kTag, row + at, left);
  }
  HWY_INLINE void Store(Vector values, float* row) const {
    left >= kLanes ? hn::StoreU(values, kTag, row + at) : hn::StoreN(values, kTag, row + at, left);
  }
  HWY_INLINE void Next() {
    at += kLanes;
    left -= kLanes;
  }
};

HWY_INLINE float InverseRms(const float* x, std::int64_t width, float eps) {
  Vector squares = hn::Zero(kTag);
  for (Place p{0, width}; p.left > 0; p.Next()) squares = hn::MulAdd(p.Load(x), p.Load(x), squares);
  return 1 / std::sqrt(hn::ReduceSum(kTag, squares) / static_cast<float>(width) + eps);
}

void RmsNorm(const NormRows& in, float* y) {
  for (const float *x = in.x, *end = x + in.rows * in.width; x < end;
       x += in.width, y += in.width) {
    const Vector scale = hn::Set(kTag, InverseRms(x, in.width, in.eps));
    for (Place p{0, in.width}; p.left > 0; p.Next())
      p.Store(hn::Mul(hn::Mul(p.Load(x), scale), p.Load(in.weight)), y);
  }
}

// With n = x / rms and g = dy * weight: dx = (g - n * mean(g * n)) / rms.
void RmsNormBackward(const NormRows& in, const float* dy, float* dx, float* dweight) {
  for (const float *x = in.x, *end = x + in.rows * in.width; x < end;
       x += in.width, dy += in.width, dx += in.width) {
    const Vector scale = hn::Set(kTag, InverseRms(x, in.width, in.eps));
    Vector sum = hn::Zero(kTag);
    for (Place p{0, in.width}; p.left > 0; p.Next()) {
      const Vector product = hn::Mul(p.Load(dy), hn::Mul(p.Load(x), scale));
      p.Store(hn::Add(p.Load(dweight), product), dweight);
      sum = hn::MulAdd(product, p.Load(in.weight), sum);
    }
    const Vector slope =
        hn::Mul(scale, hn::Set(kTag, hn::ReduceSum(kTag, sum) / static_cast<float>(in.width)));
    for (Place p{0, in.width}; p.left > 0; p.Next()) {
      p.Store(
          hn::Mul(scale, hn::NegMulAdd(p.Load(x), slope, hn::Mul(p.Load(dy), p.Load(in.weight)))),
          dx);
    }
  }
}

HWY_INLINE Vector Sigmoid(Vector x) {
  const Vector one = hn::Set(kTag, 1);
  return hn::Div(one, hn::Add(one, hn::Exp(kTag, hn::Min(hn::Neg(x), hn::Set(kTag, 80)))));
}

void SwiGlu(const float* gate, const float* x, std::int64_t count, float* y) {
  for (Place p{0, count}; p.left > 0; p.Next())
    p.Store(hn::Mul(hn::Mul(p.Load(gate), Sigmoid(p.Load(gate))), p.Load(x)), y);
}

void SwiGluBackward(const float* gate, const float* x, const float* dy, std::int64_t count,
                    float* dgate, float* dx) {
  for (Place p{0, count}; p.left > 0; p.Next()) {
    const Vector sigmoid = Sigmoid(p.Load(gate));
    const Vector silu = hn::Mul(p.Load(gate), sigmoid);
    const Vector slope = hn::MulAdd(silu, hn::Sub(hn::Set(kTag, 1), sigmoid), sigmoid);
    p.Store(hn::Mul(hn::Mul(p.Load(dy), p.Load(x)), slope), dgate);
    p.Store(hn::Mul(p.Load(dy), silu), dx);
  }
}

}  // namespace
}  // namespace trainyard::layers::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace trainyard::layers::kernels {

HWY_EXPORT(RmsNorm);
HWY_EXPORT(RmsNormBackward);
HWY_EXPORT(SwiGlu);
HWY_EXPORT(SwiGluBackward);

void rms_norm(const NormRows& in, float* y) { HWY_DYNAMIC_DISPATCH(RmsNorm)(in, y); }

void rms_norm_backward(const NormRows& in, const float* dy, float* dx, float* dweight) {
  HWY_DYNAMIC_DISPATCH(RmsNormBackward)(in, dy, dx, dweight);
}

void swiglu(const float* gate, const float* x, std::int64_t count, float* y) {
  HWY_DYNAMIC_DISPATCH(SwiGlu)(gate, x, count, y);
}

void swiglu_backward(const float* gate, const float* x, const float* dy, std::int64_t count,
                     float* dgate, float* dx) {
  HWY_DYNAMIC_DISPATCH(SwiGluBackward)(gate, x, dy, count, dgate, dx);
}

}  // namespace trainyard::layers::kernels
#endif
