#include <ATen/ATen.h>

#include "../../plugins/common/pixels/resample_kernels.hpp"
#include "../instruction_sets.hpp"

namespace trainyard::kernels {
namespace {

struct Resampling : OnInstructionSet {};
ON_EACH_INSTRUCTION_SET(Resampling);

TEST_P(Resampling, TransposesEverySizeAndNothingBesideIt) {
  const std::array sides{1, 15, 16, 17, 31, 32, 33, 63, 64, 65, 150};
  for (const std::int64_t rows : sides) {
    for (const std::int64_t columns : sides) {
      const at::Tensor from = at::randint(256, {rows, columns}, at::kByte);
      const at::Tensor to = at::zeros({columns + 1, rows + 3}, at::kByte);
      transpose({from.const_data_ptr<std::uint8_t>(), columns}, rows, columns,
                {to.data_ptr<std::uint8_t>(), rows + 3});
      EXPECT_TRUE(to.equal(at::constant_pad_nd(from.t(), {0, 3, 0, 1}))) << rows << 'x' << columns;
    }
  }
}

TEST_P(Resampling, BlendsRowsAndClipsWhatOvershoots) {
  const Taps taps{{1, 0}, {0, 1, 4}, {kUnit, -kUnit / 8, kUnit, kUnit / 8}};
  const at::Tensor weights = at::tensor({0.0, 1.0, 0.0, -0.125, 1.0, 0.125}).view({2, 3});
  const at::Tensor from = at::randint(256, {3, 4 * kRowAlignment}, at::kByte);
  for (const std::int64_t columns : {1, 16, 33, 64, 250}) {
    const at::Tensor to = at::empty({2, columns}, at::kByte);
    blend_rows({from.const_data_ptr<std::uint8_t>(), from.stride(0)}, columns, taps,
               {to.data_ptr<std::uint8_t>(), columns});
    const at::Tensor exact = weights.mm(from.narrow(1, 0, columns).to(at::kDouble)).clamp(0, 255);
    EXPECT_LE((to - exact).abs().max().item<double>(), 0.5) << columns;
  }
}

}  // namespace
}  // namespace trainyard::kernels
