#pragma once

#include <cmath>
#include <cstdint>
#include <span>
#include <vector>

namespace trainyard::rows {

/// Of a column's values in some rows, without those that are missing.
struct Moments {
  Moments(const std::vector<double>& numbers, std::span<const std::int64_t> rows) {
    double origin = 0, sum = 0, squares = 0;  // Counting from one of them keeps the digits.
    for (const std::int64_t row : rows) {
      if (std::isnan(numbers[row])) continue;
      if (count++ == 0) origin = numbers[row];
      const double offset = numbers[row] - origin;
      sum += offset;
      squares += offset * offset;
    }
    if (count == 0) return;
    const double shift = sum / static_cast<double>(count);
    const double variance = squares / static_cast<double>(count) - shift * shift;
    mean = origin + shift;
    if (variance > 0) scale = std::sqrt(variance);
  }

  std::int64_t count = 0;
  double mean = 0;
  /// The standard deviation, or 1 if that is 0.
  double scale = 1;
};

}  // namespace trainyard::rows
