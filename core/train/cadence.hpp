#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "system/clock.hpp"
#include "trainyard/span.hpp"

namespace trainyard::host {

/// When something recurs: at any of several intervals, in steps, epochs or time.
class Cadence {
 public:
  Cadence(const std::vector<Span>& intervals, std::int64_t steps_per_epoch) {
    for (const Span& interval : intervals) {
      if (interval.unit == Span::Unit::seconds) {
        seconds_ = std::min(seconds_, interval.amount);
      } else {
        const auto unit =
            static_cast<double>(interval.unit == Span::Unit::epochs ? steps_per_epoch : 1);
        periods_.push_back(interval.amount * unit);
      }
    }
  }

  /// Ranks may disagree about time, so they must agree on the answer.
  bool time_is_up() const { return since_.seconds() >= seconds_; }

  bool falls_on(std::int64_t step) const {
    // A period need not be whole: "0.5 epochs" of 5 steps falls on steps 3 and 5.
    const auto turns = [](std::int64_t at, double period) {
      return std::floor(static_cast<double>(at) / period + 1e-9);
    };
    return std::ranges::any_of(
        periods_, [&](double period) { return turns(step, period) > turns(step - 1, period); });
  }
  void restart() { since_.lap(); }

 private:
  std::vector<double> periods_;
  double seconds_ = INFINITY;
  Stopwatch since_;
};

}  // namespace trainyard::host
