// Each works on some rows of `width` floats. What is marked optional may be null.
#pragma once

#include <cstdint>

namespace trainyard::layers::kernels {

struct NormRows {
  const float* x;
  std::int64_t rows;
  std::int64_t width;
  const float* weight;  // [width]
  const float* bias;    // Optional.
  float eps;
  bool rms;
};
void norm(const NormRows& in, float* y);
/// Adds to `dweight` and `dbias`.
void norm_backward(const NormRows& in, const float* dy, float* dx, float* dweight, float* dbias);

enum class Activation : std::uint8_t { gelu, gelu_tanh, silu };

/// y = activation(x + bias) * factor
struct ActivationRows {
  Activation kind;
  const float* x;
  std::int64_t rows;
  std::int64_t width;
  const float* bias;    // Optional, [width].
  const float* factor;  // Optional.
};
void activate(const ActivationRows& in, float* y);
/// Turns `d` from y's gradient into x's, and adds that to `dbias`. `y` and `dfactor` are optional.
void activate_backward(const ActivationRows& in, float* d, float* y, float* dfactor, float* dbias);

/// out = x * x_scale + y * y_scale + bias, with the last three of [width].
struct BlendRows {
  const float *x, *x_scale, *y, *y_scale, *bias;
  std::int64_t rows;
  std::int64_t width;
};
void blend(const BlendRows& in, float* out);

/// For y = x + gate * branch, with a gate of [width]. Adds to `dgate`.
void gate_backward(const float* branch, const float* gate, const float* dy, std::int64_t rows,
                   std::int64_t width, float* dbranch, float* dgate);

/// Turns channels i and i + width / 2 of each row by angle i, or back if `sign` is -1.
void rotate(const float* x, std::int64_t rows, std::int64_t width, const float* cos,
            const float* sin, float sign, float* y);

}  // namespace trainyard::layers::kernels
