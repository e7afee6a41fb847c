// Matrix products in float32, on one thread.
#pragma once

#include <cstdint>

namespace trainyard::layers::kernels {

/// Element (i, j) is at data[i * row_step + j * column_step].
struct Matrix {
  float* data;
  std::int64_t row_step, column_step;

  Matrix from(std::int64_t row, std::int64_t column) const {
    return {data + row * row_step + column * column_step, row_step, column_step};
  }
};

/// c = a b, plus a row `bias` if there is one, or plus what c holds if it `adds`. The rows of c
/// must be dense, and either the rows or the columns of b. Each element is summed in the order of
/// the inner index, however the product is cut up.
struct Multiplication {
  Matrix a, b, c;
  std::int64_t rows, inner, columns;
  const float* bias = nullptr;
  bool adds = false;
};

void multiply(const Multiplication& m);

}  // namespace trainyard::layers::kernels
