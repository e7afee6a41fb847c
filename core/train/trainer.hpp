// The training loop.
#pragma once

#include "train/agenda.hpp"
#include "train/learner.hpp"
#include "train/reporter.hpp"

namespace trainyard::host {

/// Collective. Trains from where the learner is, and returns the signal that stopped it, or 0.
/// `folder` is null on all ranks but the first. A fork `saves_first`, to have a checkpoint of its
/// own.
int train_to_end(Job& job, const Timetable& timetable, Learner& learner, const fs::path& path,
                 RunFolder* folder, bool saves_first);

}  // namespace trainyard::host
