// Shards an optimizer that needs whole tensors. The ranks take one parameter each, step it whole,
// and hand the shares back. Along the tensor axis, all ranks step the same one.
#pragma once

#include "graph/weights.hpp"
#include "trainyard/optimizer.hpp"

namespace trainyard::host {

struct SharedUpdate {
  /// This rank's flat shares.
  ParameterUpdate shares;
  const Parameter* parameter = nullptr;
};

/// Collective. Calls `step` with some of the parameters, and leaves every share updated.
void step_whole(std::vector<SharedUpdate> updates, Weights& weights,
                const std::function<void(const ParameterUpdate&)>& step);

}  // namespace trainyard::host
