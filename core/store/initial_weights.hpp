#pragma once

#include "plan/planner.hpp"
#include "store/tensor_files.hpp"

namespace trainyard::host {

/// Tells the planner the options that each model's published `weights` imply. It passes over the
/// models that come from the run folder `stored`, which have those already.
void configure_models(Planner& planner, const Plan& plan, TensorFiles& files,
                      const fs::path& stored = {});

/// Adds each model's `weights` to the inputs; those on a hub only if it `may_download` them.
void track_initial_weights(const Plan& plan, TensorFiles& files, TrackedInputs& inputs,
                           bool may_download = true);

/// Collective. Loads the `weights` of every model, or of those that `picks` takes. Returns a digest
/// of each one's tensors, which is what runs of release 0.1 compare.
Value load_initial_weights(const Plan& plan, Weights& weights, TensorFiles& files,
                           const std::function<bool(const std::string&)>& picks = {});

}  // namespace trainyard::host
