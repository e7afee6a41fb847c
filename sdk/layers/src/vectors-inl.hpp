// What the kernels share. Highway includes it once for each instruction set.
#if defined(TRAINYARD_VECTORS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TRAINYARD_VECTORS_INL
#undef TRAINYARD_VECTORS_INL
#else
#define TRAINYARD_VECTORS_INL
#endif

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace trainyard::layers::kernels::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::ScalableTag<float> kTag;
constexpr std::int64_t kLanes = hn::MaxLanes(kTag);
using Vector = hn::Vec<decltype(kTag)>;

HWY_INLINE Vector All(float value) { return hn::Set(kTag, value); }
HWY_INLINE float Sum(Vector values) { return hn::ReduceSum(kTag, values); }

/// One vector's place in a row. The last may be short, and reads zeros beyond the end.
template <bool kWhole>
struct Place {
  std::int64_t at;
  std::int64_t left;

  HWY_INLINE Vector Load(const float* row) const {
    return kWhole ? hn::LoadU(kTag, row + at) : hn::LoadN(kTag, row + at, left);
  }
  HWY_INLINE Vector LoadOr(const float* row, float absent) const {
    return row != nullptr ? Load(row) : All(absent);
  }
  HWY_INLINE void Store(Vector values, float* row) const {
    kWhole ? hn::StoreU(values, kTag, row + at) : hn::StoreN(values, kTag, row + at, left);
  }
  HWY_INLINE void Add(Vector values, float* row) const { Store(Load(row) + values, row); }
  /// With zeros beyond the end.
  HWY_INLINE Vector Only(Vector values) const {
    return kWhole ? values : hn::IfThenElseZero(hn::FirstN(kTag, left), values);
  }
};

template <class Visit>
HWY_INLINE void Along(std::int64_t width, const Visit& visit) {
  std::int64_t at = 0;
  for (; at + kLanes <= width; at += kLanes) visit(Place<true>{at, kLanes});
  if (at < width) visit(Place<false>{at, width - at});
}

/// e^x for x <= 0, to 2 units in the last place; 0 below -87. A NaN stays one.
HWY_INLINE Vector ExpOfNegative(Vector x) {
  const hn::RebindToSigned<decltype(kTag)> whole;
  const Vector n = hn::Round(x * All(1.44269504F));
  const Vector r = hn::MulAdd(n, All(2.12194440e-4F), hn::MulAdd(n, All(-0.693359375F), x));
  Vector series = All(1.0F / 720);
  for (const float term : {1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F})
    series = hn::MulAdd(series, r, All(term));
  const auto power = hn::ShiftLeft<23>(hn::ConvertInRangeTo(whole, n) + hn::Set(whole, 127));
  return hn::IfThenZeroElse(x < All(-87), series * hn::BitCast(kTag, power));
}

}  // namespace trainyard::layers::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
