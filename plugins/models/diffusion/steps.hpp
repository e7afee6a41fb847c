// What the objectives and the sampler share.
#pragma once

#include <ATen/Parallel.h>

#include <trainyard/device.hpp>
#include <trainyard/trainyard.hpp>

namespace trainyard::diffusion {

/// Standard normal values of [samples, shape...], each sample's from its own generator.
inline at::Tensor draw_noise(std::vector<Random>& randoms, at::IntArrayRef shape,
                             at::Device device) {
  std::vector<std::int64_t> sizes{std::ssize(randoms)};
  sizes.insert(sizes.end(), shape.begin(), shape.end());
  const at::Tensor noise = at::empty(sizes, at::dtype(at::kFloat).pinned_memory(!device.is_cpu()));
  const std::int64_t each = c10::multiply_integers(shape);
  at::parallel_for(0, sizes[0], 1, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t i = begin; i < end; ++i) {
      std::copy_n(randoms[i].normal(shape).const_data_ptr<float>(), each,
                  noise.data_ptr<float>() + i * each);
    }
  });
  return upload(noise, device);
}

/// One step back of DDPM, from a time at which the share `kept` of the signal's variance is left,
/// to one with `kept_before`.
struct Posterior {
  Posterior(double kept, double kept_before)
      : beta(1 - kept / kept_before),
        variance(beta * (1 - kept_before) / (1 - kept)),
        of_clean(beta * std::sqrt(kept_before) / (1 - kept)),
        of_noisy((1 - kept_before) * std::sqrt(1 - beta) / (1 - kept)) {}

  double beta;
  double variance;
  /// The mean's factors.
  double of_clean;
  double of_noisy;
};

/// The network's `variance` runs from -1 to 1 between the two logarithms.
template <class Bound>
at::Tensor learned_log_variance(const at::Tensor& variance, const Bound& lowest,
                                const Bound& highest) {
  return (variance + 1) / 2 * (highest - lowest) + lowest;
}

}  // namespace trainyard::diffusion
