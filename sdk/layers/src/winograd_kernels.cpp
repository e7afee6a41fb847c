#include "winograd_kernels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "winograd_kernels.cpp"
#include <hwy/foreach_target.h>  // Must come before highway.h.

#include "vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace trainyard::layers::kernels::HWY_NAMESPACE {
namespace {

using Factors = std::array<std::array<float, 6>, 6>;

// The polynomials are evaluated here and at infinity. These points round less than 0, 1 and 2 do.
constexpr std::array kPoints{0.0, 0.625, -0.625, 1.5, -1.5};

// [coefficient][pixel], by the construction of Toom and Cook.
constexpr Factors FactorsOf(TileKind kind) {
  Factors factors{};
  for (int row = 0; row < 6; ++row) {
    std::array<double, 6> polynomial{1};  // With its roots at the other points.
    double value = 1, power = 1;
    for (int other = 0; other < 5; ++other) {
      if (other == row) continue;
      for (int i = 5; i >= 0; --i)
        polynomial[i] = (i > 0 ? polynomial[i - 1] : 0) - kPoints[other] * polynomial[i];
      if (row < 5) value *= kPoints[row] - kPoints[other];
    }
    for (int i = 0, side = static_cast<int>(kind); i < side; ++i) {
      if (row == 5) power = i == side - 1 ? 1 : 0;
      factors[row][i] = static_cast<float>(kind == TileKind::input    ? polynomial[i]
                                           : kind == TileKind::filter ? power / value
                                                                      : power);
      if (row < 5) power *= kPoints[row];
    }
  }
  return factors;
}

template <TileKind kKind, bool kExpands>
struct Map {
  static constexpr int kFrom = kExpands ? static_cast<int>(kKind) : 6;
  static constexpr int kTo = kExpands ? 6 : static_cast<int>(kKind);
  static constexpr Factors kFactors = FactorsOf(kKind);

  // Once the loops are unrolled, the factors of zero cost nothing.
  static HWY_INLINE Vector Combine(int to, const Vector* from) {
    Vector sum = All(0);
    HWY_UNROLL(6)
    for (int i = 0; i < kFrom; ++i) {
      if (const float factor = kExpands ? kFactors[to][i] : kFactors[i][to]; factor != 0)
        sum = hn::MulAdd(All(factor), from[i], sum);
    }
    return sum;
  }

  static void Apply(const Tile& from, const Tile& to, std::int64_t channels) {
    Along(channels, [&](auto p) HWY_ATTR {
      // The processor does not follow so many streams by itself.
      for (const float* coefficient : kExpands ? to : from)
        __builtin_prefetch(coefficient + p.at + 64, kExpands);
      std::array<std::array<Vector, kFrom>, kTo> half;
      for (int row = 0; row < kFrom; ++row) {
        std::array<Vector, kFrom> values;
        HWY_UNROLL(6)
        for (int i = 0; i < kFrom; ++i) values[i] = p.LoadOr(from[row * kFrom + i], 0);
        HWY_UNROLL(6)
        for (int column = 0; column < kTo; ++column)
          half[column][row] = Combine(column, values.data());
      }
      for (int column = 0; column < kTo; ++column) {
        HWY_UNROLL(6)
        for (int row = 0; row < kTo; ++row) {
          float* pixel = to[row * kTo + column];
          if (pixel == nullptr) continue;
          const Vector result = Combine(row, half[column].data());
          kKind == TileKind::input && !kExpands ? p.Add(result, pixel) : p.Store(result, pixel);
        }
      }
    });
  }
};

template <bool kExpands>
void Apply(TileKind kind, const Tile& from, const Tile& to, std::int64_t channels) {
  if (kind == TileKind::filter) Map<TileKind::filter, kExpands>::Apply(from, to, channels);
  if (kind == TileKind::output) Map<TileKind::output, kExpands>::Apply(from, to, channels);
  if (kind == TileKind::input) Map<TileKind::input, kExpands>::Apply(from, to, channels);
}

void MapTile(TileKind kind, bool expands, const Tile& from, const Tile& to, std::int64_t channels) {
  expands ? Apply<true>(kind, from, to, channels) : Apply<false>(kind, from, to, channels);
}

}  // namespace
}  // namespace trainyard::layers::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace trainyard::layers::kernels {

HWY_EXPORT(MapTile);

void expand_tile(TileKind kind, const Tile& pixels, const Tile& coefficients,
                 std::int64_t channels) {
  HWY_DYNAMIC_DISPATCH(MapTile)(kind, true, pixels, coefficients, channels);
}

void reduce_tile(TileKind kind, const Tile& pixels, const Tile& coefficients,
                 std::int64_t channels) {
  HWY_DYNAMIC_DISPATCH(MapTile)(kind, false, coefficients, pixels, channels);
}

}  // namespace trainyard::layers::kernels
#endif
