// What a run was made with, and what has changed when it goes on.
#pragma once

#include "train/experiment.hpp"

namespace trainyard::host {

/// A fingerprint for each dataset that the run reads; opens them.
Value data_fingerprints(Experiment& experiment);
/// Throws if the data differs from a manifest's, unless that is `allowed`.
void check_data(const Value& manifest, const Value& fingerprints, bool allowed);

/// Throws if the training set's classes are not those that the run learnt.
void check_classes(const Value& facts_before, const Value& facts_now);
/// The build, the layout of the job, and digests of the environment variables that it uses.
Value circumstances(Experiment& experiment);
/// Warns of each difference between `before` and `now` under the keys of `now`.
void report_changes(const Value& before, const Value& now);

}  // namespace trainyard::host
