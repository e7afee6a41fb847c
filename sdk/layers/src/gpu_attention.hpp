// Steers attention on a GPU to its fused kernels. What is left to ATen's plain one keeps a float32
// matrix of tokens by tokens for each head.
#pragma once

#include "trainyard/layers/fused.hpp"

namespace trainyard::layers {

/// `attend`, through ATen. On a GPU it first repeats grouped keys where a fused kernel needs that.
at::Tensor attend_with_aten(const at::Tensor& queries, at::Tensor keys, at::Tensor values,
                            const Visibility& visibility);

/// Sequences that lie one after another.
struct Ragged {
  at::Tensor starts;  // int32 [sequences + 1], on the device. No sequence is empty.
  std::int64_t longest;
};

/// Flash attention within each sequence, for tensors of [1, tokens, heads, width]. Undefined if
/// that kernel does not take them, or this visibility.
at::Tensor flash_attend(const at::Tensor& queries, const at::Tensor& keys, const at::Tensor& values,
                        const Ragged& ragged, const Visibility& visibility);

}  // namespace trainyard::layers
