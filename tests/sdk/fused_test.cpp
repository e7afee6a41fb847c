// Each fused kernel against what ATen computes in float64, for which there is no kernel.
#include <ATen/ATen.h>
#include <gtest/gtest.h>
#include <torch/csrc/autograd/autograd.h>

#include <trainyard/layers/fused.hpp>
#include <trainyard/layers/maps.hpp>
#include <trainyard/layers/products.hpp>
#include <trainyard/layers/rows.hpp>

#include "../instruction_sets.hpp"

namespace trainyard::layers {
namespace {

using Tensors = std::vector<at::Tensor>;
using Shapes = std::vector<std::vector<std::int64_t>>;

void expect_as_aten(const Shapes& shapes,
                    const std::function<at::Tensor(const Tensors&)>& function) {
  at::manual_seed(0);
  Tensors singles, doubles;
  for (const auto& shape : shapes) {
    singles.push_back(at::randn(shape).requires_grad_());
    doubles.push_back(singles.back().detach().to(at::kDouble).requires_grad_());
  }
  Tensors ours{function(singles)}, theirs{function(doubles)};
  const at::Tensor seed = at::randn_like(ours[0]);
  std::ranges::copy(torch::autograd::grad(ours, singles, {seed}), std::back_inserter(ours));
  std::ranges::copy(torch::autograd::grad(theirs, doubles, {seed.to(at::kDouble)}),
                    std::back_inserter(theirs));
  for (std::size_t i = 0; i < ours.size(); ++i) {
    ASSERT_EQ(ours[i].sizes(), theirs[i].sizes());
    EXPECT_LE((ours[i] - theirs[i]).abs().max().item<double>(),
              1e-5 * (1 + theirs[i].abs().max().item<double>()))
        << "tensor " << i << " for " << at::IntArrayRef(shapes[0]);
  }
}

// On any processor.
struct Fused : OnInstructionSet {
  ~Fused() override { use_own_products(before); }
  bool before = use_own_products(true);
};
ON_EACH_INSTRUCTION_SET(Fused);

TEST_P(Fused, LinearMatchesAcrossTilesAndBlocks) {
  for (const auto& [rows, inner, columns] : {std::array<std::int64_t, 3>{8, 1, 1},
                                             {13, 7, 17},
                                             {29, 64, 48},
                                             {50, 401, 115},
                                             {301, 37, 1100},
                                             {9, 800, 330},
                                             {2100, 10, 19},
                                             {19, 2100, 10}}) {
    expect_as_aten({{rows, inner}, {columns, inner}, {columns}},
                   [](const Tensors& t) { return layers::linear(t[0], t[1], t[2]); });
    expect_as_aten({{inner, 2, rows}, {inner, 2 * columns}}, [](const Tensors& t) {
      return layers::linear(t[0].permute({1, 2, 0}), t[1].t().slice(0, 0, {}, 2));
    });
  }
}

TEST_P(Fused, RowsAreRepeatedSummedAndLeftOut) {
  const RowMap map{at::tensor({2, 0, -1, 2, -1, -1}, at::kLong).view({3, 2}),
                   at::tensor({0, -1, -1, -1, 0, 1}, at::kLong).view({3, 2})};
  expect_as_aten({{3, 5, 7}}, [&](const Tensors& t) { return move_rows(t[0], map); });
  const at::Tensor x = at::tensor({1.0F, 10.0F, 100.0F}).requires_grad_();
  const at::Tensor y = move_rows(x, map);
  EXPECT_TRUE(y.equal(at::tensor({101.0F, 100.0F, 0.0F})));
  EXPECT_TRUE(torch::autograd::grad({y}, {x}, {x})[0].equal(at::tensor({1.0F, 0.0F, 11.0F})));
}

TEST_P(Fused, ProductsAddUpAndDoNotDependOnTheThreads) {
  const at::Tensor a = at::randn({130, 500}), b = at::randn({500, 200}), sum = at::ones({130, 200});
  add_product(sum, a, b);
  EXPECT_TRUE(at::allclose(sum, a.mm(b) + 1, 1e-4, 1e-3));
  EXPECT_TRUE(product(a, b).slice(0, 40, 60).equal(product(a.slice(0, 40, 60), b)));
}

TEST_P(Fused, NormsMatchWithSharedWeightsAndWithOneForEachSample) {
  for (const bool rms : {false, true}) {
    for (const std::int64_t width : {3, 16, 37, 200}) {
      const auto with_bias = [&](const Tensors& t) { return norm(t[0], t[1], t[2], {rms, 1e-2}); };
      expect_as_aten({{5, 67, width}, {width}},
                     [&](const Tensors& t) { return norm(t[0], t[1], {}, {rms, 1e-2}); });
      expect_as_aten({{5, 67, width}, {width}, {width}}, with_bias);
      expect_as_aten({{5, 7, width}, {5, width}, {5, width}}, with_bias);
    }
  }
}

TEST_P(Fused, ActivationsMatchWithBiasesAndGates) {
  for (const std::string& name : activations()) {
    for (const std::int64_t width : {5, 32, 70}) {
      expect_as_aten({{3, 50, width}, {width}, {9, width}, {9}}, [&](const Tensors& t) {
        return activate_linear({name, 3 * t[0], t[1]}, t[2], t[3]);
      });
      expect_as_aten({{21, width}, {21, width}, {9, width}}, [&](const Tensors& t) {
        return activate_linear({name, t[0], {}, t[1]}, t[2], {});
      });
    }
  }
}

TEST_P(Fused, GatesAndRotationsMatch) {
  for (const std::int64_t width : {2, 32, 38}) {
    expect_as_aten({{3, 5, width}, {3, width}, {3, 5, width}},
                   [](const Tensors& t) { return add_gated(t[0], t[1], t[2]); });
    for (const at::Tensor& angles : {at::randn({5, 1, width / 2}), at::randn({3, 5, 1, width / 2})})
      expect_as_aten({{3, 5, 4, width}}, [&](const Tensors& t) {
        return rotate_halves(t[0], angles.cos(), angles.sin());
      });
  }
}

TEST_P(Fused, OperationsOnMapsMatch) {
  for (const auto& [h, w, c] : {std::array<std::int64_t, 3>{1, 2, 16}, {5, 4, 10}, {7, 9, 32}}) {
    const std::vector<std::int64_t> maps{3, h, w, c};
    for (const std::int64_t outputs : {16, 21})
      expect_as_aten({maps, {outputs, c, 3, 3}},
                     [](const Tensors& t) { return conv_replicated(t[0], t[1]); });
    for (const bool gelu : {false, true}) {
      expect_as_aten({maps, {h, w, c}, {h, w, c}},
                     [&](const Tensors& t) { return map_norm(t[0], t[1], t[2], gelu); });
      expect_as_aten({maps, {3, c}, maps, {c}, {c}},
                     [&](const Tensors& t) { return blend({t[0], t[1], t[2], t[3], t[4], gelu}); });
    }
  }
}

TEST_P(Fused, AttentionMatchesWithMasksAndSharedKeys) {
  for (const auto& [tokens, width] :
       {std::pair<std::int64_t, std::int64_t>{2, 3}, {17, 16}, {49, 24}, {83, 70}}) {
    const at::Tensor mask = (at::rand({2, 1, tokens, tokens}) < 0.5) | at::eye(tokens, at::kBool);
    for (const Visibility& visibility : {Visibility{}, Visibility{.causal = true}, Visibility{mask},
                                         Visibility{mask.slice(2, 0, 1)}}) {
      expect_as_aten({{2, tokens, 4, width}, {2, tokens, 2, width}, {2, tokens, 2, width + 1}},
                     [&](const Tensors& t) { return attend(t[0], t[1], t[2], visibility); });
      expect_as_aten({{2, tokens, 9, width}},
                     [&](const Tensors& t) { return attend_joined(t[0], 3, visibility); });
    }
    expect_as_aten({{2, 5, 2, width}, {2, tokens, 2, width}, {2, tokens, 2, width}},
                   [](const Tensors& t) { return attend(t[0], t[1], t[2], {}); });
  }
}

}  // namespace
}  // namespace trainyard::layers
