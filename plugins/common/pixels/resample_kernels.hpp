// The two steps of which resampling is made, on matrices of bytes.
#pragma once

#include <cstdint>
#include <vector>

namespace trainyard::kernels {

/// Rows that `blend_rows` reads must be padded to a multiple of this.
constexpr std::int64_t kRowAlignment = 64;
/// A weight of 1.
constexpr int kUnit = 1 << 14;

/// For each output, the first input that it draws on and the weights from there.
struct Taps {
  std::vector<std::int64_t> firsts;
  std::vector<std::size_t> starts{0};  // In `weights`; one more than there are outputs.
  std::vector<std::int16_t> weights;
};

template <class Byte>
struct Rows {
  Byte* data;
  std::int64_t stride;
};

void transpose(Rows<const std::uint8_t> from, std::int64_t rows, std::int64_t columns,
               Rows<std::uint8_t> to);

/// Each row of `to` becomes a weighted sum of rows of `from`.
void blend_rows(Rows<const std::uint8_t> from, std::int64_t columns, const Taps& taps,
                Rows<std::uint8_t> to);

}  // namespace trainyard::kernels
