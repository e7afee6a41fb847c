// The smallest parts of a transformer, under PyTorch's tensor names.
#pragma once

#include <torch/nn/module.h>

#include <trainyard/fields.hpp>

namespace trainyard::layers {

struct LoraOptions {
  std::int64_t rank = 8;
  /// The adapter's output is scaled by alpha / rank.
  double alpha = 16;
  double dropout = 0;
};

/// Weights start normal with the deviation `spread`, and biases at zero.
class Linear : public torch::nn::Module {
 public:
  Linear(std::int64_t inputs, std::int64_t outputs, bool bias, double spread);

  at::Tensor forward(const at::Tensor& x) const;

  /// Adds lora_A.weight and lora_B.weight, whose product starts at zero.
  void add_lora(const LoraOptions& options);
  /// `weight`, with the adapter's product added if there is one.
  at::Tensor merged_weight() const;

  at::Tensor weight;
  at::Tensor bias;

 private:
  LoraOptions lora_;
  at::Tensor down_;
  at::Tensor up_;
};

struct NormOptions {
  /// RMSNorm, which has no bias, and not LayerNorm.
  bool rms = false;
  double eps = 1e-6;
};

/// Over the last dimension.
class Norm : public torch::nn::Module {
 public:
  Norm(std::int64_t width, NormOptions options);

  at::Tensor forward(const at::Tensor& x) const;

 private:
  NormOptions options_;
  at::Tensor weight_;
  at::Tensor bias_;
};

/// What MlpOptions::activation may say.
const std::vector<std::string>& activations();

struct MlpOptions {
  std::int64_t width = 0;
  std::int64_t hidden = 0;
  std::string activation = "gelu";
  /// The activation of a third matrix, `gate`, multiplies fc1's output, as in SwiGLU.
  bool gated = false;
  bool bias = true;
  double spread = 0.02;
};

/// fc2(activation(fc1(x)))
class Mlp : public torch::nn::Module {
 public:
  explicit Mlp(const MlpOptions& options);

  at::Tensor forward(const at::Tensor& x) const;

 private:
  at::Tensor (*activation_)(const at::Tensor&);
  bool is_swiglu_;
  std::shared_ptr<Linear> gate_;
  std::shared_ptr<Linear> fc1_;
  std::shared_ptr<Linear> fc2_;
};

/// Pairs of text and its replacement. A leading ^ ties one to the start of the name.
using Renaming = std::vector<std::pair<std::string, std::string>>;

/// Applies each rule in turn, so that a model shows its tensors under a published model's names.
NamedTensors renamed(NamedTensors tensors, const Renaming& rules);

}  // namespace trainyard::layers
