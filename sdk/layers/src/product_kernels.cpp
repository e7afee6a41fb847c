#include "product_kernels.hpp"

#include <algorithm>
#include <array>
#include <memory>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "product_kernels.cpp"
#include <hwy/foreach_target.h>  // Must come before highway.h.

#include "products-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace trainyard::layers::kernels::HWY_NAMESPACE {
namespace {

constexpr std::int64_t kPanel = kWidest * kLanes;
// A block of b is copied into panels, and stays in the second cache while all rows of a pass by.
constexpr std::int64_t kBlockFloats = 96 << 10;
constexpr std::int64_t kRowsAtOnce = 24;

void Pack(Matrix b, std::int64_t inner, std::int64_t columns, float* panels) {
  for (std::int64_t at = 0; at < columns; at += kPanel) {
    const std::int64_t width = std::min(kPanel, columns - at);
    const Tokens panel{panels + at * inner, kPanel};
    if (b.column_step != 1) Transpose({b.from(0, at).data, b.column_step}, width, inner, panel);
    for (std::int64_t k = 0; b.column_step == 1 && k < inner; ++k)
      Along(width, [&](auto p) HWY_ATTR { p.Store(p.Load(b.from(k, at).data), panel[k]); });
  }
}

std::int64_t EvenPart(std::int64_t whole, std::int64_t most, std::int64_t multiple) {
  const std::int64_t parts = (whole + most - 1) / most;
  return ((whole + parts - 1) / parts + multiple - 1) / multiple * multiple;
}

void MultiplyBlocks(const Multiplication& m) {
  // Highway's own aligned allocator would need its library, which a build may lack.
  struct alignas(64) Panels : std::array<float, kBlockFloats> {};
  thread_local const auto panels = std::make_unique_for_overwrite<Panels>();
  // Down the columns of a, every step touches another line of the cache.
  const std::int64_t depth = EvenPart(m.inner, m.a.column_step == 1 ? 384 : 128, 1);
  const std::int64_t breadth = EvenPart(m.columns, kBlockFloats / depth / kPanel * kPanel, kPanel);
  for (std::int64_t column = 0; column < m.columns; column += breadth) {
    const std::int64_t columns = std::min(breadth, m.columns - column);
    for (std::int64_t k = 0; k < m.inner; k += depth) {
      const std::int64_t inner = std::min(depth, m.inner - k);
      Pack(m.b.from(k, column), inner, columns, panels->data());
      for (std::int64_t row = 0; row < m.rows; row += kRowsAtOnce) {
        for (std::int64_t at = 0; at < columns; at += kPanel) {
          const Tokens c{m.c.from(row, column + at).data, m.c.row_step};
          const Tokens start =
              k > 0 || m.adds
                  ? c
                  : Tokens{m.bias != nullptr ? const_cast<float*>(m.bias) + column + at : nullptr,
                           0};
          Multiply({m.a.from(row, k).data,
                    m.a.row_step,
                    m.a.column_step,
                    {panels->data() + at * inner, kPanel},
                    c,
                    inner,
                    start},
                   std::min(kRowsAtOnce, m.rows - row), std::min(kPanel, columns - at));
        }
      }
    }
  }
}

}  // namespace
}  // namespace trainyard::layers::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace trainyard::layers::kernels {

HWY_EXPORT(MultiplyBlocks);

void multiply(const Multiplication& m) { HWY_DYNAMIC_DISPATCH(MultiplyBlocks)(m); }

}  // namespace trainyard::layers::kernels
#endif
