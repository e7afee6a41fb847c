#pragma once

#include <cstdint>

namespace trainyard::layers::kernels {

struct NormRows {
  const float* x;  // [rows, width]
  std::int64_t rows;
  std::int64_t width;
  const float* weight;
  float eps;
};

void rms_norm(const NormRows& in, float* y);
/// Adds to `dweight`.
void rms_norm_backward(const NormRows& in, const float* dy, float* dx, float* dweight);

void swiglu(const float* gate, const float* x, std::int64_t count, float* y);
void swiglu_backward(const float* gate, const float* x, const float* dy, std::int64_t count,
                     float* dgate, float* dx);

}  // namespace trainyard::layers::kernels
