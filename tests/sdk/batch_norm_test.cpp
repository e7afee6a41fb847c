#include <ATen/ATen.h>
#include <gtest/gtest.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/nn/modules/batchnorm.h>

#include <trainyard/layers/batch_norm.hpp>

#include "../instruction_sets.hpp"

namespace trainyard::layers {
namespace {

// Two ranks that hold the same micro-batch.
struct Twins final : Collectives {
  int rank() const override { return 0; }
  int size() const override { return 2; }
  void all_reduce(const at::Tensor& tensor) override { tensor.mul_(2); }
  bool filler() const override { return false; }
};

void expect_close(const at::Tensor& ours, const at::Tensor& theirs, const char* what) {
  const auto scale = std::max(1.0, theirs.abs().max().item<double>());
  EXPECT_LT((ours - theirs).abs().max().item<double>() / scale, 2e-5) << what;
}

// Against LibTorch's own layers in float64.
void compare(const at::Tensor& input, bool training, int window,
             Collectives* collectives = nullptr) {
  SCOPED_TRACE(
      c10::str(input.sizes(), training ? " training" : " evaluating", ", window ", window));
  const std::int64_t channels = input.size(1);
  BatchNorm2d ours(channels, collectives);
  torch::nn::BatchNorm2d theirs(channels);
  theirs->to(at::kDouble);
  for (const char* name : {"weight", "bias"}) {
    theirs->named_parameters()[name].detach().copy_(
        ours.named_parameters()[name].detach().normal_());
  }
  ours.train(training);
  theirs->train(training);

  const at::Tensor x = input.clone().requires_grad_();
  const at::Tensor wide = input.to(at::kDouble).requires_grad_();
  const at::Tensor y = window == 0   ? ours.forward(x)
                       : window == 2 ? ours.forward_relu_pool(x)
                                     : ours.forward_relu_wide_pool(x);
  const at::Tensor expected =
      window > 0 ? at::max_pool2d(theirs(wide).relu(), window, 2, window - 2) : theirs(wide);
  const at::Tensor seed = at::randn(y.sizes());
  y.backward(seed);
  expected.backward(seed.to(at::kDouble));

  expect_close(y, expected, "output");
  expect_close(x.grad(), wide.grad(), "input gradient");
  for (const char* name : {"weight", "bias"}) {
    expect_close(ours.named_parameters()[name].grad(), theirs->named_parameters()[name].grad(),
                 name);
  }
  for (const auto& buffer : theirs->named_buffers()) {
    if (collectives != nullptr && buffer.key() == "running_var") continue;  // Twice the samples.
    expect_close(ours.named_buffers()[buffer.key()], buffer.value(), buffer.key().c_str());
  }
}

TEST(BatchNorm, FusedFormMatchesLibTorchOnOddSizes) {
  at::manual_seed(0);
  for (const std::int64_t channels : {1, 3, 16, 21, 40}) {
    for (const auto& [height, width] : {std::pair(2, 2), {7, 5}, {6, 9}, {14, 14}}) {
      for (const auto& [training, window] : {std::pair(true, 2), {false, 2}, {true, 3}, {false, 3}})
        compare(at::randn({3, channels, height, width}), training, window);
    }
  }
}

struct FusedConvolution : OnInstructionSet {};
ON_EACH_INSTRUCTION_SET(FusedConvolution);

TEST_P(FusedConvolution, MatchesLibTorch) {
  at::manual_seed(0);
  for (const auto& [in, out] : {std::pair(1, 16), {3, 48}, {16, 32}, {32, 16}, {5, 7}}) {
    for (const auto& [height, width] : {std::pair(2, 3), {7, 5}, {14, 14}}) {
      SCOPED_TRACE(c10::str(in, " to ", out, " on ", height, "x", width));
      const at::Tensor x = at::randn({3, in, height, width}).requires_grad_(in >= 5);
      const at::Tensor weight = at::randn({out, in, 3, 3}).requires_grad_();
      BatchNorm2d ours(out);
      torch::nn::BatchNorm2d theirs(out);
      const at::Tensor y = ours.forward_conv_relu_pool(x, weight);
      const at::Tensor expected = at::max_pool2d(theirs(at::conv2d(x, weight, {}, 1, 1)).relu(), 2);
      expect_close(y, expected, "output");
      const Tensors inputs = x.requires_grad() ? Tensors{weight, x} : Tensors{weight};
      const at::Tensor seed = at::randn(y.sizes());
      const Tensors gradients = torch::autograd::grad({y}, inputs, {seed});
      const Tensors wanted = torch::autograd::grad({expected}, inputs, {seed});
      for (std::size_t i = 0; i < inputs.size(); ++i)
        expect_close(gradients[i], wanted[i], "gradient");
    }
  }
}

TEST_P(FusedConvolution, NormAndReluMatchLibTorchWithAndWithoutAResidual) {
  at::manual_seed(0);
  for (const auto& [training, adds] : {std::pair(true, true), {true, false}, {false, true}}) {
    const at::Tensor x = at::randn({3, 21, 7, 5}).requires_grad_();
    const at::Tensor residual = adds ? at::randn(x.sizes()).requires_grad_() : at::Tensor();
    BatchNorm2d ours(21);
    torch::nn::BatchNorm2d theirs(21);
    theirs->weight.detach().copy_(ours.parameters()[0].detach().normal_());
    ours.train(training);
    theirs->train(training);
    const at::Tensor y = ours.forward_relu(x, residual), seed = at::randn(x.sizes());
    const at::Tensor expected = (adds ? theirs(x) + residual : theirs(x)).relu();
    expect_close(y, expected, "output");
    expect_close(ours.named_buffers()["running_var"], theirs->running_var, "running_var");
    const auto gradients = [&](const at::Tensor& result, Tensors inputs) {
      inputs.insert(inputs.end(), {x, adds ? residual : x});
      return torch::autograd::grad({result}, inputs, {seed});
    };
    const Tensors found = gradients(y, ours.parameters()),
                  wanted = gradients(expected, theirs->parameters());
    for (std::size_t i = 0; i < found.size(); ++i) expect_close(found[i], wanted[i], "gradient");
  }
}

TEST(BatchNorm, TiesInAWindowGoToTheFirstPixel) {
  at::manual_seed(0);
  for (const int window : {2, 3}) compare(at::randint(3, {4, 5, 6, 6}, at::kFloat), true, window);
}

TEST(BatchNorm, StaysPreciseWhereTheMeanDwarfsTheSpread) {
  at::manual_seed(0);
  BatchNorm2d norm(4);
  norm.forward_relu_pool(at::randn({8, 4, 32, 32}) + 1000);
  EXPECT_LT((norm.named_buffers()["running_var"] - 1).abs().max().item<double>(), 0.01);
}

TEST(BatchNorm, SynchronisedFormsMatchLibTorch) {
  at::manual_seed(0);
  Twins twins;
  for (const int window : {0, 2, 3}) compare(at::randn({3, 5, 6, 7}), true, window, &twins);
}

TEST(BatchNorm, NanReachesTheOutput) {
  BatchNorm2d norm(1);
  norm.eval();
  const at::Tensor x = at::ones({1, 1, 2, 2});
  x[0][0][1][0] = NAN;
  EXPECT_TRUE(norm.forward_relu_pool(x).isnan().item<bool>());
}

}  // namespace
}  // namespace trainyard::layers
