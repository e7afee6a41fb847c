#include <ATen/ATen.h>
#include <gtest/gtest.h>

#include <trainyard/layers/convolution.hpp>
#include <trainyard/layers/products.hpp>

#include "../instruction_sets.hpp"

namespace trainyard::layers {
namespace {

void expect_close(const at::Tensor& ours, const at::Tensor& theirs) {
  ASSERT_EQ(ours.defined(), theirs.defined());
  if (!ours.defined()) return;
  EXPECT_LT(((ours - theirs).abs().max() / theirs.abs().max()).item<double>(), 1e-5);
}

using Convolution = OnInstructionSet;

TEST_P(Convolution, WinogradGivesTheValuesAndGradientsOfLibTorch) {
  struct Case {
    std::vector<std::int64_t> shape;
    bool of_x, of_weight, own_products;
  };
  for (const Case& each :
       {Case{{37, 67, 9, 14}, true, true, true}, Case{{3, 64, 32, 16}, true, false, false},
        Case{{70, 80, 3, 4}, false, true, false}}) {
    const bool before = use_own_products(each.own_products);
    const at::Tensor x = at::randn(each.shape).requires_grad_(each.of_x);
    const at::Tensor weight = at::randn({73, each.shape[1], 3, 3}).requires_grad_(each.of_weight);
    const at::Tensor wide_x = x.detach().to(at::kDouble).requires_grad_(each.of_x);
    const at::Tensor wide_weight = weight.detach().to(at::kDouble).requires_grad_(each.of_weight);
    const at::Tensor y = convolve(x, weight), expected = at::conv2d(wide_x, wide_weight, {}, 1, 1);
    EXPECT_TRUE(y.is_contiguous(at::MemoryFormat::ChannelsLast));  // Which shows the way it took.
    const at::Tensor seed = at::randn(y.sizes());
    y.backward(seed);
    expected.backward(seed.to(at::kDouble));
    expect_close(y, expected);
    expect_close(x.grad(), wide_x.grad());
    expect_close(weight.grad(), wide_weight.grad());
    use_own_products(before);
  }
}

ON_EACH_INSTRUCTION_SET(Convolution);

}  // namespace
}  // namespace trainyard::layers
