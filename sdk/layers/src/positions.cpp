#include "trainyard/layers/positions.hpp"

#include <ATen/ATen.h>

#include "gpu_functions.hpp"

namespace trainyard::layers {
namespace {

at::Tensor angles_of(const at::Tensor& positions, const at::Tensor& frequencies) {
  return positions.to(at::kFloat).unsqueeze(-1) * frequencies;
}

}  // namespace

at::Tensor frequencies(std::int64_t width, double base, at::Device device) {
  return at::pow(base, at::arange(0, width, 2, at::dtype(at::kFloat).device(device)) / width)
      .reciprocal();
}

at::Tensor sinusoids(const at::Tensor& positions, const at::Tensor& frequencies) {
  const at::Tensor angles = angles_of(positions, frequencies);
  return at::cat({angles.sin(), angles.cos()}, -1);
}

Rotary::Rotary(const at::Tensor& positions, const at::Tensor& frequencies, Pairs pairs, double gain)
    : pairs_(pairs) {
  const at::Tensor angles = angles_of(positions, frequencies).unsqueeze(-2);
  cos_ = angles.cos();
  sin_ = angles.sin();
  if (gain == 1) return;
  cos_ = cos_ * gain;
  sin_ = sin_ * gain;
}

at::Tensor Rotary::apply(const at::Tensor& x) const {
  if (const std::int64_t turned = 2 * cos_.size(-1); turned < x.size(-1))
    return at::cat({apply(x.slice(-1, 0, turned)), x.slice(-1, turned)}, -1);
  if (pairs_ == Pairs::adjacent && on_gpu::can_rotate(x, cos_, sin_))
    return on_gpu::split_heads(x, x.size(2), {{}, {}, 1, cos_, sin_, true}, false)[0];
  if (pairs_ == Pairs::adjacent) {
    const at::Tensor numbers = at::view_as_complex(
        x.to(at::kFloat).unflatten(-1, {-1, 2}).clone(at::MemoryFormat::Contiguous));
    return at::view_as_real(numbers * at::complex(cos_, sin_)).flatten(-2).to(x.scalar_type());
  }
  return rotate_halves(x, cos_, sin_);
}

}  // namespace trainyard::layers
