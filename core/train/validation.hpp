#pragma once

#include "train/experiment.hpp"

namespace trainyard::host {

/// Collective. The figures of every validation set under a weight set ("" for the live weights).
/// None if a signal came first.
Value validate(Experiment& experiment, const std::string& weight_set);

/// Collective. Shows `visit` this rank's part of one pass over a dataset, in order. Returns how
/// many of those samples were bad, or nothing if a signal came first.
std::optional<std::int64_t> visit_batches(Experiment& experiment, const DatasetView& dataset,
                                          const std::function<void(const MicroBatch&)>& visit);

/// Collective. The stop signal that any rank has had, or 0.
int agree_on_signal(Group& group);

}  // namespace trainyard::host
