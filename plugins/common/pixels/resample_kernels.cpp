#include "resample_kernels.hpp"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "resample_kernels.cpp"
#include <hwy/foreach_target.h>  // Must come before highway.h.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace trainyard::kernels::HWY_NAMESPACE {
namespace {
namespace hn = hwy::HWY_NAMESPACE;

constexpr std::int64_t kTile = 16;

// A row of each of the tiles that lie below one another, in one vector.
template <class Tag>
HWY_INLINE hn::Vec<Tag> LoadStacked(Tag tag, const std::uint8_t* row, std::int64_t stride) {
  if constexpr (hn::MaxLanes(Tag()) <= kTile) {
    return hn::LoadU(tag, row);
  } else {
    constexpr hn::Half<Tag> kHalf;
    return hn::Combine(tag, LoadStacked(kHalf, row + hn::MaxLanes(kHalf) * stride, stride),
                       LoadStacked(kHalf, row, stride));
  }
}

// Four rounds of interleaving row i with row i + 8 transpose a tile. Wider vectors take several
// tiles from below one another, as scattered loads cost less than scattered stores.
template <class Tag>
HWY_INLINE void TransposeTiles(Tag tag, Rows<const std::uint8_t> from, Rows<std::uint8_t> to) {
  hn::Vec<Tag> rows[2][kTile];
  HWY_UNROLL(16)
  for (int i = 0; i < kTile; ++i)
    rows[0][i] = LoadStacked(tag, from.data + i * from.stride, from.stride);
  HWY_UNROLL(4)
  for (int round = 0; round < 4; ++round) {
    HWY_UNROLL(8)
    for (std::size_t i = 0; i < kTile / 2; ++i) {
      const auto* now = rows[round % 2];
      rows[1 - round % 2][2 * i] = hn::InterleaveLower(tag, now[i], now[i + kTile / 2]);
      rows[1 - round % 2][2 * i + 1] = hn::InterleaveUpper(tag, now[i], now[i + kTile / 2]);
    }
  }
  HWY_UNROLL(16)
  for (int i = 0; i < kTile; ++i) hn::StoreU(rows[0][i], tag, to.data + i * to.stride);
}

template <class Tag>
void TransposeWith(Tag tag, Rows<const std::uint8_t> from, std::int64_t rows, std::int64_t columns,
                   Rows<std::uint8_t> to) {
  constexpr std::int64_t kTall = hn::MaxLanes(Tag());
  if constexpr (kTall > kTile) {
    if (rows < kTall) return TransposeWith(hn::Half<Tag>(), from, rows, columns, to);
  }
  // The last tiles overlap the ones before them.
  for (std::int64_t top = 0; top < rows; top += kTall) {
    const std::int64_t y = std::min(top, rows - kTall);
    for (std::int64_t left = 0; left < columns; left += kTile) {
      const std::int64_t x = std::min(left, columns - kTile);
      TransposeTiles(tag, {from.data + y * from.stride + x, from.stride},
                     {to.data + x * to.stride + y, to.stride});
    }
  }
}

void Transpose(Rows<const std::uint8_t> from, std::int64_t rows, std::int64_t columns,
               Rows<std::uint8_t> to) {
  if (rows >= kTile && columns >= kTile)
    return TransposeWith(hn::CappedTag<std::uint8_t, kRowAlignment>(), from, rows, columns, to);
  for (std::int64_t y = 0; y < rows; ++y) {
    for (std::int64_t x = 0; x < columns; ++x)
      to.data[x * to.stride + y] = from.data[y * from.stride + x];
  }
}

// Even and odd bytes are summed apart, in 16 bits of which 6 are the fraction.
void BlendRows(Rows<const std::uint8_t> from, std::int64_t columns, const Taps& taps,
               Rows<std::uint8_t> to) {
  constexpr hn::CappedTag<std::uint8_t, kRowAlignment> kBytes;
  constexpr hn::Repartition<std::uint16_t, decltype(kBytes)> kPairs;
  constexpr hn::RebindToSigned<decltype(kPairs)> kSums;
  const auto lanes = static_cast<std::int64_t>(hn::Lanes(kBytes));
  const auto to_byte = [&](auto sum) HWY_ATTR {
    return hn::Clamp(hn::ShiftRight<6>(sum), hn::Zero(kSums), hn::Set(kSums, 255));
  };
  for (std::size_t row = 0; row < taps.firsts.size(); ++row, to.data += to.stride) {
    for (std::int64_t x = 0; x < columns; x += lanes) {
      auto even = hn::Set(kSums, 32);
      auto odd = even;
      const std::uint8_t* source = from.data + taps.firsts[row] * from.stride + x;
      for (std::size_t tap = taps.starts[row]; tap < taps.starts[row + 1];
           ++tap, source += from.stride) {
        const auto pairs = hn::BitCast(kPairs, hn::LoadU(kBytes, source));
        const auto weight = hn::Set(kSums, taps.weights[tap]);
        const auto low = hn::BitCast(kSums, hn::ShiftRight<1>(hn::ShiftLeft<8>(pairs)));
        const auto high = hn::BitCast(kSums, hn::ShiftLeft<7>(hn::ShiftRight<8>(pairs)));
        even = hn::Add(even, hn::MulFixedPoint15(low, weight));
        odd = hn::Add(odd, hn::MulFixedPoint15(high, weight));
      }
      const auto bytes = hn::BitCast(kBytes, hn::Or(to_byte(even), hn::ShiftLeft<8>(to_byte(odd))));
      if (x + lanes <= columns) {
        hn::StoreU(bytes, kBytes, to.data + x);
      } else {
        hn::StoreN(bytes, kBytes, to.data + x, columns - x);
      }
    }
  }
}

}  // namespace
}  // namespace trainyard::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace trainyard::kernels {

HWY_EXPORT(Transpose);
HWY_EXPORT(BlendRows);

void transpose(Rows<const std::uint8_t> from, std::int64_t rows, std::int64_t columns,
               Rows<std::uint8_t> to) {
  HWY_DYNAMIC_DISPATCH(Transpose)(from, rows, columns, to);
}

void blend_rows(Rows<const std::uint8_t> from, std::int64_t columns, const Taps& taps,
                Rows<std::uint8_t> to) {
  HWY_DYNAMIC_DISPATCH(BlendRows)(from, columns, taps, to);
}

}  // namespace trainyard::kernels
#endif
