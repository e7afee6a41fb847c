// One start of a run: finds its folder and its checkpoint, and trains from there.
#pragma once

#include "plan/planner.hpp"
#include "store/checkpoints.hpp"
#include "train/job.hpp"

namespace trainyard::host {

struct Start {
  Sources sources;
  /// Set by `resume`, whose `sources` begin with that run's pipeline.toml.
  std::optional<RunAddress> run;
  bool allow_changed_data = false;
  Placement placement;
};

struct Ending {
  /// The signal that stopped the run, or 0.
  int signal = 0;
  /// The last record without its histograms, and the folder. Only on the first rank, and only if
  /// the run finished.
  Value result;
};

Ending train(const Start& start);

}  // namespace trainyard::host
