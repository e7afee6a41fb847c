#include "warp_kernels.hpp"

#include <algorithm>
#include <cmath>
#include <vector>

#include "resample_kernels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "warp_kernels.cpp"
#include <hwy/foreach_target.h>  // Must come before highway.h.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace trainyard::kernels::HWY_NAMESPACE {
namespace {
namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::ScalableTag<float> kFloats;
constexpr hn::RebindToSigned<decltype(kFloats)> kInts;
constexpr hn::Rebind<std::uint8_t, decltype(kFloats)> kBytes;
using Floats = hn::Vec<decltype(kFloats)>;
using Ints = hn::Vec<decltype(kInts)>;

// Between b and c, at the fraction t. This is the cubic of Pillow's transforms, not of its resize.
HWY_INLINE Floats Between(Floats a, Floats b, Floats c, Floats d, Floats t, bool bicubic) {
  if (!bicubic) return hn::MulAdd(t, hn::Sub(c, b), b);
  const Floats cubic = hn::Add(hn::Sub(b, a), hn::Sub(d, c));
  const Floats square = hn::Sub(hn::Sub(a, b), cubic);
  return hn::MulAdd(t, hn::MulAdd(t, hn::MulAdd(t, cubic, square), hn::Sub(c, a)), b);
}

template <int kByte>
HWY_INLINE Floats Byte(Ints four) {
  return hn::ConvertTo(kFloats, hn::And(hn::ShiftRight<8 * kByte>(four), hn::Set(kInts, 255)));
}

HWY_INLINE void Store(Floats values, std::uint8_t* to, std::size_t room) {
  const auto bytes = hn::DemoteTo(kBytes, hn::ConvertTo(kInts, values));
  room >= hn::Lanes(kBytes) ? hn::StoreU(bytes, kBytes, to) : hn::StoreN(bytes, kBytes, to, room);
}

// One gather brings all four neighbours in a row.
HWY_INLINE Floats AlongRow(const std::uint8_t* padded, Ints offsets, Floats t, bool bicubic) {
  const Ints four = hn::GatherOffset(kInts, reinterpret_cast<const std::int32_t*>(padded), offsets);
  return Between(Byte<0>(four), Byte<1>(four), Byte<2>(four), Byte<3>(four), t, bicubic);
}

// Each row is only shifted, so its pixels share one fraction and need no gathers, which are slow.
void ShiftRows(const std::uint8_t* padded, std::int64_t height, std::int64_t width, const Affine& m,
               bool bicubic, std::uint8_t fill, std::uint8_t* to) {
  const auto lanes = static_cast<std::int64_t>(hn::Lanes(kFloats));
  std::fill_n(to, height * width, fill);
  for (std::int64_t y = 0; y < height; ++y, to += width) {
    const double shift = m[1] * (static_cast<double>(y) + 0.5) + m[2];
    const auto whole = static_cast<std::int64_t>(std::floor(shift));
    const Floats fraction = hn::Set(kFloats, static_cast<float>(shift - std::floor(shift)));
    const auto first = static_cast<std::int64_t>(std::ceil(-shift - 0.5));
    const std::int64_t end = std::min(width, width + first);
    for (std::int64_t x = std::max<std::int64_t>(0, first); x < end; x += lanes) {
      const std::uint8_t* from = padded + (y + 2) * (width + 4) + x + whole + 1;
      const auto at = [&](int k) HWY_ATTR {
        return hn::ConvertTo(kFloats, hn::PromoteTo(kInts, hn::LoadU(kBytes, from + k)));
      };
      Store(Between(at(0), at(1), at(2), at(3), fraction, bicubic), to + x, end - x);
    }
  }
}

// `padded` has two more pixels on each side.
void Warp(const std::uint8_t* padded, std::int64_t height, std::int64_t width, const Affine& m,
          bool bicubic, std::uint8_t fill, std::uint8_t* to) {
  const auto all = [](auto number)
                       HWY_ATTR { return hn::Set(kFloats, static_cast<float>(number)); };
  const auto lanes = static_cast<std::int64_t>(hn::Lanes(kFloats));
  const std::int64_t line = width + 4;

  for (std::int64_t y = 0; y < height; ++y, to += width) {
    const double row = static_cast<double>(y) + 0.5;
    for (std::int64_t x = 0; x < width; x += lanes) {
      // Half a pixel more than the true coordinates, so that truncation finds the first neighbour.
      const Floats column = hn::Iota(kFloats, static_cast<float>(x) + 0.5F);
      const Floats u = hn::MulAdd(column, all(m[0]), all(m[1] * row + m[2] + 0.5));
      const Floats v = hn::MulAdd(column, all(m[3]), all(m[4] * row + m[5] + 0.5));
      const auto within = [&](Floats at, std::int64_t size) HWY_ATTR {
        return hn::And(hn::Ge(at, all(0.5)), hn::Lt(at, all(static_cast<double>(size) + 0.5)));
      };
      const auto inside = hn::And(within(u, width), within(v, height));
      Floats value = all(fill);
      if (!hn::AllFalse(kFloats, inside)) {
        const Ints left = hn::ConvertTo(kInts, hn::IfThenElseZero(inside, u));
        const Ints top = hn::ConvertTo(kInts, hn::IfThenElseZero(inside, v));
        const Ints offsets =
            hn::Add(hn::Mul(top, hn::Set(kInts, static_cast<std::int32_t>(line))), left);
        const Floats across = hn::Sub(u, hn::ConvertTo(kFloats, left));
        const auto along = [&](int k) HWY_ATTR {
          return AlongRow(padded + k * line, offsets, across, bicubic);
        };
        const Floats found = Between(along(0), along(1), along(2), along(3),
                                     hn::Sub(v, hn::ConvertTo(kFloats, top)), bicubic);
        value = hn::IfThenElse(inside, found, value);
      }
      Store(value, to + x, width - x);
    }
  }
}

}  // namespace
}  // namespace trainyard::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace trainyard::kernels {

HWY_EXPORT(ShiftRows);
HWY_EXPORT(Warp);

void warp(const std::uint8_t* from, std::int64_t height, std::int64_t width, const Affine& m,
          bool bicubic, std::uint8_t fill, std::uint8_t* to) {
  const bool keeps_rows = m[0] == 1 && m[3] == 0 && m[4] == 1 && m[5] == 0;
  if (!keeps_rows && m[0] == 1 && m[1] == 0 && m[2] == 0 && m[4] == 1) {  // It only shifts columns.
    std::vector<std::uint8_t> turned(height * width);
    transpose({from, width}, height, width, {turned.data(), height});
    warp(turned.data(), width, height, {1, m[3], m[5], 0, 1, 0}, bicubic, fill, turned.data());
    return transpose({turned.data(), height}, width, height, {to, width});
  }
  std::vector<std::uint8_t> padded((height + 4) * (width + 4) + kRowAlignment);
  auto* at = padded.data();
  for (std::int64_t y = -2; y < height + 2; ++y) {
    const std::uint8_t* row = from + std::clamp<std::int64_t>(y, 0, height - 1) * width;
    at = std::fill_n(std::copy_n(row, width, std::fill_n(at, 2, row[0])), 2, row[width - 1]);
  }
  const auto kernel = keeps_rows ? HWY_DYNAMIC_POINTER(ShiftRows) : HWY_DYNAMIC_POINTER(Warp);
  kernel(padded.data(), height, width, m, bicubic, fill, to);
}

}  // namespace trainyard::kernels
#endif
