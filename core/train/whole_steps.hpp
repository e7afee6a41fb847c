// Shards an optimizer that needs whole tensors. The ranks take one parameter each, step it whole,
// and hand the shares back.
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
void step_whole(std::vector<SharedUpdate> updates, const Sharding& sharding, Group& group,
                const std::function<void(const ParameterUpdate&)>& step);

}  // namespace trainyard::host
