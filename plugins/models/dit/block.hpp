#pragma once

#include "ttt.hpp"

namespace trainyard::dit {

/// A matrix that starts as Glorot's uniform rule has it.
std::shared_ptr<layers::Linear> add_glorot(torch::nn::Module& parent, const std::string& name,
                                           std::int64_t inputs, std::int64_t outputs);

/// LayerNorm(sum) * (1 + scale) + shift, for a sum of [N, T, width] and the others of [N, width].
layers::SumAndNorm modulated(const layers::PendingSum& in, const at::Tensor& shift,
                             const at::Tensor& scale, bool for_product = true);

class DitBlock : public torch::nn::Module {
 public:
  explicit DitBlock(const Options& options);

  /// The new x; with TTT's `statistics`, also its inner losses. `condition` is already activated.
  Tensors forward(const at::Tensor& x, const at::Tensor& condition) const;
  /// Those of test-time training, which computes in float32.
  Tensors exact_parameters() const;

 private:
  Tensors mix(const at::Tensor& x) const;

  Options options_;
  std::shared_ptr<layers::Linear> modulation_, qkv_, proj_, fc1_, fc2_;
  std::shared_ptr<Ttt> forwards_, backwards_;
  std::shared_ptr<layers::Norm> norm_;
};

}  // namespace trainyard::dit
