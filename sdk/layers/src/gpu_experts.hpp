// Routed experts on a GPU. The tokens are sorted into tiles whose number does not depend on the
// routing, so the host never has to learn how many tokens an expert got.
#pragma once

#include "gpu_functions.hpp"

namespace trainyard::layers::on_gpu {

class Tiles {
 public:
  /// picks: int64 [tokens, k]. `sizes` are those of an expert's matrices.
  Tiles(const at::Tensor& picks, std::int64_t experts, at::ScalarType type, at::IntArrayRef sizes);

  /// From rows of tokens, or of picks, to the tiles' rows. Those that are left over get zeros.
  RowMap from_tokens() const;
  RowMap from_picks() const;

  /// Multiplies each tile with its expert's weight, and adds its bias if there are any. Where each
  /// expert has several in a row, their outputs lie side by side.
  at::Tensor linear(const at::Tensor& x, const Tensors& weights, const Tensors& biases) const;

 private:
  std::int64_t experts_, k_;
  bool is_grouped_;  // LibTorch has a grouped product for this GPU and this type.
  std::int64_t tile_;
  gpu::Routes routes_;
};

}  // namespace trainyard::layers::on_gpu
