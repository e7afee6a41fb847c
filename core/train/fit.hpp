// run.micro_batch_size = "fit".
#pragma once

#include "train/job.hpp"
#include "train/updater.hpp"

namespace trainyard::host {

/// Collective. The largest micro-batch that fits on every rank's GPU, beside all that is there
/// already. It tries forward and backward passes, and leaves weights and state as they were.
std::int64_t fit_micro_batch_size(Job& job, Updater& updater);

/// The size that an earlier `fit` recorded in a run's manifest, if it was for a layout like this
/// job's.
std::optional<std::int64_t> recorded_fit(const Value& manifest, Job& job);

inline constexpr const char* kFittedKey = "fitted_micro_batch_size";

}  // namespace trainyard::host
