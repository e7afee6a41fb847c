// What the autograd functions around the kernels share.
#pragma once

#include <ATen/ATen.h>
#include <torch/csrc/autograd/custom_function.h>

#include <trainyard/kernels.hpp>

#include "threads.hpp"

namespace trainyard::layers {

using torch::autograd::AutogradContext;
using Tensors = std::vector<at::Tensor>;
using Optional = std::optional<at::Tensor>;

/// Whether the kernels are on, and all that are defined are float32 on the CPU and not empty.
inline bool has_kernel(std::initializer_list<at::Tensor> tensors) {
  return gpu::wants_kernels() && std::ranges::all_of(tensors, [](const at::Tensor& tensor) {
           return !tensor.defined() ||
                  (tensor.is_cpu() && tensor.scalar_type() == at::kFloat && tensor.numel() > 0);
         });
}

inline Optional dense(const at::Tensor& tensor) {
  return tensor.defined() ? Optional(tensor.contiguous()) : std::nullopt;
}

/// Null for an undefined tensor.
inline float* data(const at::Tensor& tensor, std::int64_t offset = 0) {
  return tensor.defined() ? static_cast<float*>(tensor.data_ptr()) + offset : nullptr;
}

/// Rows in parts that do not depend on the threads, so that sums over them do not either.
struct Parts {
  std::int64_t rows;
  std::int64_t width;
  std::int64_t size = std::clamp<std::int64_t>(rows / 8, 1, 128);

  static Parts of(const at::Tensor& x) { return {x.numel() / x.size(-1), x.size(-1)}; }
  std::int64_t count() const { return (rows + size - 1) / size; }

  /// Calls `visit(part, its first element, its rows)`.
  template <class Visit>
  void run(const Visit& visit) const {
    constexpr std::int64_t kGrain = 1 << 14;
    share_out(count(), 1 + kGrain / (size * width), [&](std::int64_t part, std::int64_t) {
      visit(part, part * size * width, std::min(size, rows - part * size));
    });
  }
};

}  // namespace trainyard::layers
