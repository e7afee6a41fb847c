#pragma once

#include "train/updater.hpp"

namespace trainyard::host {

/// Collective. Follows an update that was not finite, and says where that began.
std::string diagnose(const std::vector<MicroBatch>& batches, Graph& graph, const Updater& updater,
                     Group& group);

}  // namespace trainyard::host
