#pragma once

#include <torch/nn/module.h>

#include "trainyard/services.hpp"

namespace trainyard::layers {

/// torch.nn.BatchNorm2d, under the same tensor names. Given `collectives`, its statistics cover
/// the micro-batches of all ranks.
class BatchNorm2d : public torch::nn::Module {
 public:
  explicit BatchNorm2d(std::int64_t channels, Collectives* collectives = nullptr);

  /// x: [N, C, H, W].
  at::Tensor forward(const at::Tensor& x);

  /// max_pool2d(relu(forward(x)), 2). For float32 on the CPU it is one kernel each way, which
  /// never stores the full-size activations in between, and gives channels-last output.
  at::Tensor forward_relu_pool(const at::Tensor& x);

 private:
  struct Moments;
  /// From this rank's `sums`: [2, C] float64, of x and of its square.
  Moments track(const at::Tensor& sums, const at::Tensor& x);
  void check(const at::Tensor& x) const;

  at::Tensor weight_;
  at::Tensor bias_;
  at::Tensor running_mean_;
  at::Tensor running_var_;
  at::Tensor batches_;
  Collectives* collectives_;
};

}  // namespace trainyard::layers
