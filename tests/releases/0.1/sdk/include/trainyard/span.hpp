#pragma once

#include <cstdint>

#include "trainyard/value.hpp"

namespace trainyard {

/// A stretch of a run as users write it: 500, "500 steps", "2 epochs", "10%" or "10 min".
struct TRAINYARD_API Span {
  enum class Unit : std::uint8_t { steps, epochs, percent, seconds };

  double amount = 0;
  Unit unit = Unit::steps;

  /// Throws Error on any other spelling.
  static Span parse(const Value& value);
  Value value() const;

  /// The nearest whole number of steps, of a run of `length` steps. Not for seconds.
  std::int64_t steps(std::int64_t steps_per_epoch, std::int64_t length) const;
};

}  // namespace trainyard
