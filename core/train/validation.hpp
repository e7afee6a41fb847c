#pragma once

#include "train/experiment.hpp"

namespace trainyard::host {

/// Collective. The figures of every validation set under a weight set ("" for the live weights).
/// None if a signal came first.
Value validate(Experiment& experiment, const std::string& weight_set);

/// Collective. The stop signal that any rank has had, or 0.
int agree_on_signal(Group& group);

}  // namespace trainyard::host
