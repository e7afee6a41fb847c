// What a run was made with, and what has changed when it goes on.
#pragma once

#include "train/job.hpp"

namespace trainyard::host {

/// A fingerprint for each dataset that the run reads; opens them.
Value data_fingerprints(Job& job);
/// Throws if the data differs from a manifest's, unless that is `allowed`.
void check_data(const Value& manifest, const Value& fingerprints, bool allowed);

/// Throws if a list of names among the training set's facts has changed. A model has learnt their
/// numbers.
void check_names(const Value& facts_before, const Value& facts_now);
/// The build, the layout of the job, and digests of the environment variables that it uses.
Value circumstances(Job& job);
/// Warns of each difference between `before` and `now` under the keys of `now`.
void report_changes(const Value& before, const Value& now);

}  // namespace trainyard::host
