// Each fused kernel against what ATen computes in float64, for which there is no kernel.
#include <ATen/ATen.h>
#include <gtest/gtest.h>
#include <torch/csrc/autograd/autograd.h>

#include <trainyard/layers/basic.hpp>
#include <trainyard/layers/fused.hpp>
#include <trainyard/layers/generation.hpp>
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
                                             {1, 300, 403},
                                             {7, 33, 18},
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

TEST_P(Fused, LayersThatShareTheirInputMatchEachAlone) {
  const std::vector all{std::make_shared<Linear>(20, 70, true, 1.0),
                        std::make_shared<Linear>(20, 9, false, 1.0)};
  const at::Tensor x = at::randn({3, 11, 20}).requires_grad_();
  const auto gradients = [&](const Tensors& y) {
    return torch::autograd::grad({at::cat(y, 2).square().sum()},
                                 {x, all[0]->weight, all[0]->bias, all[1]->weight});
  };
  const Tensors ours = gradients(Linear::each(all, x));
  const Tensors theirs =
      gradients({at::linear(x, all[0]->weight, all[0]->bias), at::linear(x, all[1]->weight)});
  for (std::size_t i = 0; i < ours.size(); ++i)
    EXPECT_TRUE(at::allclose(ours[i], theirs[i], 1e-4, 1e-3)) << i;
}

// Small whole numbers lose nothing in bf16, and neither do their sums, wherever ATen rounds those.
TEST_P(Fused, ProductsInBf16RoundTheirFactors) {
  const auto whole = [](at::IntArrayRef shape) { return at::randint(-1, 2, shape, at::kFloat); };
  for (const auto& [rows, inner, columns] :
       {std::array<std::int64_t, 3>{9, 1, 17}, {50, 901, 115}, {401, 38, 330}}) {
    const at::Tensor x = whole({rows, inner}), weight = whole({columns, inner});
    const at::Tensor dy = whole({rows, columns});
    const Tensors in{(x * 1.001).requires_grad_(), (weight * 1.001).requires_grad_()};
    const at::Tensor y = (Bf16Products(true), layers::linear(in[0], in[1]));
    const Tensors d = torch::autograd::grad({y}, in, {dy * 1.001});
    EXPECT_TRUE(y.equal(x.mm(weight.t())));
    EXPECT_TRUE(d[0].equal(dy.mm(weight)));
    EXPECT_TRUE(d[1].equal(dy.t().mm(x)));
  }
}

TEST_P(Fused, GeneratingGivesTheSameLogitsFromWeightsThatFitInBf16) {
  const at::NoGradGuard no_gradients;
  const at::Tensor x = at::randn({2, 300}), any = at::randn({403, 300});
  for (const at::Tensor& weight : {any.to(at::kBFloat16).to(at::kFloat), any}) {
    const at::Tensor expected = layers::linear(x, weight);
    int calls = 0;
    generate({{"max_tokens", at::scalar_tensor(5)}}, 2, [&](const Fields&) {
      EXPECT_TRUE(layers::linear(x, weight).equal(expected)) << calls;
      return ++calls, expected;
    });
    EXPECT_EQ(calls, 5);
  }
}

TEST_P(Fused, SumsMatchOnTheirWayIntoANorm) {
  const std::vector<std::int64_t> all{3, 7, 37}, each{3, 37};
  const auto both = [](const SumAndNorm& out) { return out.sum + out.y; };
  expect_as_aten({all, all, {37}},
                 [&](const Tensors& t) { return both(add_norm({t[0], t[1]}, t[2], {}, {})); });
  expect_as_aten({all, all, each, each, each}, [&](const Tensors& t) {
    return both(add_norm({t[0], t[1], t[2]}, t[3], t[4], {.offset = 1}));
  });
}

TEST_P(Fused, CrossEntropyLeavesItsGradientInTheLogits) {
  for (const std::int64_t width : {1, 37, 3000}) {
    at::Tensor logits = 10 * at::randn({5, width});
    const at::Tensor labels = at::randint(width, {5}, at::kLong);
    const at::Tensor wide = logits.to(at::kDouble).requires_grad_();
    const at::Tensor losses = at::cross_entropy_loss(wide, labels, {}, at::Reduction::None);
    const at::Tensor gradient = torch::autograd::grad({losses.sum() * 0.5}, {wide})[0];
    EXPECT_LT((cross_entropy_in_place(logits, labels, 0.5) - losses).abs().max().item<double>(),
              1e-5);
    EXPECT_LT((logits - gradient).abs().max().item<double>(), 1e-6);
  }
}

TEST_P(Fused, DropoutDrawsIndependentlyAndItsGradientFollows) {
  at::manual_seed(0);
  const at::Tensor x = at::ones({401, 257}).requires_grad_(), y = layers::dropout(x, 0.2, true);
  const at::Tensor kept = y > 0, next = layers::dropout(x, 0.2, true) > 0;
  const auto share = [](const at::Tensor& mask) {
    return mask.to(at::kDouble).mean().item<double>();
  };
  EXPECT_TRUE(y.equal(kept * 1.25));
  EXPECT_TRUE(torch::autograd::grad({y.sum()}, {x})[0].equal(y));
  EXPECT_NEAR(share(kept), 0.8, 0.005);
  for (const at::Tensor& other : {next, kept.roll(1, 0), kept.roll(1, 1), kept.roll(16, 1)})
    EXPECT_NEAR(share(kept & other), 0.64, 0.008);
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

TEST_P(Fused, AttentionMatchesOnLongRowsAndInWindowsAndTexts) {
  const auto parts = [](std::int64_t queries, std::int64_t keys) {
    return Shapes{{1, queries, 3, 20}, {1, keys, 1, 20}, {1, keys, 1, 20}};
  };
  for (const std::int64_t tokens : {300, 1100}) {  // On both sides of kMostKeysAtOnce.
    for (const Visibility& how :
         {Visibility{}, Visibility{.causal = true}, Visibility{.causal = true, .window = 70}}) {
      expect_as_aten(parts(tokens, tokens),
                     [&](const Tensors& t) { return attend(t[0], t[1], t[2], how); });
    }
    expect_as_aten(parts(1, tokens), [](const Tensors& t) { return attend(t[0], t[1], t[2], {}); });
  }
  expect_as_aten(parts(300, 300), [](const Tensors& t) {
    return attend_texts(t[0], t[1], t[2], {1, 200, 0, 99}, {.causal = true});
  });
}

// With the identity for its values, attention shows which weights it drops.
TEST_P(Fused, AttentionDropsTheSameWeightsInBothPasses) {
  for (const std::int64_t tokens : {70, 1030}) {
    const auto dropping = [](const Tensors& t) {
      at::manual_seed(1);
      return attend(t[0], t[1], t[2], {.dropout = 0.25}).view_as(t[2]);
    };
    const at::Tensor zeros = at::zeros({1, tokens, 2, 8});
    const at::Tensor kept =
        dropping({zeros, zeros, at::eye(tokens).view({1, tokens, 1, -1}).repeat({1, 1, 2, 1})})
            .transpose(1, 2) > 0;
    EXPECT_NEAR(kept.to(at::kDouble).mean().item<double>(), 0.75, 0.02);
    EXPECT_NEAR((kept[0][0] & kept[0][1]).to(at::kDouble).mean().item<double>(), 0.5625, 0.03);
    expect_as_aten(Shapes(3, zeros.sizes().vec()), [&](const Tensors& t) {
      if (t[0].dtype() == at::kFloat) return dropping(t);
      const at::Tensor scores = t[0].transpose(1, 2).matmul(t[1].permute({0, 2, 3, 1}));
      const at::Tensor weights = (scores / std::sqrt(8)).softmax(3) * kept / 0.75;
      return weights.matmul(t[2].transpose(1, 2)).transpose(1, 2);
    });
  }
}

}  // namespace
}  // namespace trainyard::layers
