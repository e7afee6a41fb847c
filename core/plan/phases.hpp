// The phases of a step, each with its own losses, optimizers and update.
#pragma once

#include <set>

#include "config/faults.hpp"

namespace trainyard::host {

struct Plan;

struct PhasePlan {
  std::string name;  // Empty for the only phase of a pipeline that names none.
  Names losses;
  Names optimizers;
  std::int64_t every = 1;
  /// All that its forward pass runs.
  std::set<std::string> nodes;

  /// `step` counts from 0.
  bool is_due(std::int64_t step) const { return (step + 1) % every == 0; }
};

/// In the order in which a step runs them. The plan's nodes must be wired.
std::vector<PhasePlan> plan_phases(const Plan& plan, Faults& faults);

}  // namespace trainyard::host
